import { isReadOnly, loadAccess } from "./lib/access.js";
import { token } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { startShell } from "./lib/shell.js";
import { writeLink } from "./lib/writing.js";
import { datasetPage } from "./pages/dataset.js";
import { datasetsPage } from "./pages/datasets.js";
import { newSearchPage } from "./pages/new-search.js";
import { searchesPage } from "./pages/searches.js";
import { signInPage } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";
import { searchPage } from "./search/page.js";

function pageAt([section = "searches", id, ...rest]) {
  if (section === "searches") return id ? searchPage(id, ...rest) : searchesPage();
  if (section === "datasets") return id ? datasetPage(id) : datasetsPage();
  if (section === "workers") return workersPage();
  return section === "new" ? newSearchPage() : null;
}

function signOut() {
  token.forget();
  location.reload();
}

// If this fails, so does the page's own first request, which says why.
await loadAccess().catch(() => addEventListener("serverback", () => location.reload()));
startShell({
  pageAt,
  signInPage,
  sections: { searches: "Searches", datasets: "Data sets", workers: "Workers" },
  tools: [
    isReadOnly() &&
      h("span", { class: "badge paused", title: "It sees everything, and changes nothing." }, "read-only token"),
    token.value && h("button", { class: "quiet", onclick: signOut }, "Sign out"),
    writeLink("#/new", "New search", "primary"),
  ],
});

import { option, setOption } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, count, duration, metric, moment, score } from "../lib/format.js";
import { refreshNow, setTitle } from "../lib/shell.js";
import { badge, empty, notice, stack, table } from "../lib/widgets.js";
import { writeLink } from "../lib/writing.js";
import { isActive, outlook, progressMeter } from "../search/budget.js";

const COLUMNS = [
  { title: "Search", cell: (each) => h("a", { class: "name", href: `#/searches/${each.id}` }, each.name) },
  { title: "State", cell: (each) => badge(each.state) },
  {
    title: "Best score",
    cell: (each) => [h("b", null, score(each.best?.score)), h("small", null, ` ${metric(each.objective)}`)],
  },
  { title: "Progress", cell: (each) => [progressMeter(each), h("small", null, outlook(each))] },
  { title: "Trials", numeric: true, cell: (each) => count(each.trial_count) },
  { title: "Time", numeric: true, cell: (each) => duration(each.seconds) },
  {
    title: "Created",
    numeric: true,
    cell: (each) => h("span", { title: moment(each.created_at) }, ago(each.created_at)),
  },
];

export function searchesPage() {
  setTitle("Searches");
  let limit = 50;
  const list = h("div", { class: "stack" });
  const oninput = () => (setOption("filter", filter.value), refreshNow());
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name or state",
    "aria-label": "Filter the searches",
    maxlength: 200,
    value: option("filter"),
    oninput,
  });

  function showOlder() {
    limit = Math.min(limit * 4, 5000);
    refreshNow();
  }

  function draw(page, matching) {
    const found = page.items;
    filter.hidden = !found.length && !matching && !filter.value;
    if (!found.length && !matching) return fill(list, welcome());
    fill(
      list,
      h(
        "div",
        { class: "card" },
        table(COLUMNS, found),
        !found.length && h("p", { class: "note padded" }, "No search matches."),
      ),
      [...new Set(page.items.map((each) => each.waiting_for))].map((reason) => reason && notice("info", reason)),
      page.next_cursor && h("div", null, h("button", { onclick: showOlder }, "Show older searches")),
    );
  }

  return {
    node: stack(h("div", { class: "heading" }, h("h1", null, "Searches"), filter), list),
    async refresh() {
      const matching = filter.value.trim();
      const page = await get("searches", { limit, matching, detail: "brief" });
      draw(page, matching);
      return page.items.some(isActive) ? 2000 : 5000;
    },
  };
}

function welcome() {
  return empty(
    "No searches yet",
    "Give cnntune labelled photos, sounds or arrays and a few minutes. It finds the best network for them.",
    writeLink("#/datasets", "Upload a data set", "primary"),
    writeLink("#/new?dataset=builtin:digits", "Try it on handwritten digits"),
  );
}

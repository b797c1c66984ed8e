// The frame around every page. A page is `{node, refresh?}`: see poller.js for `refresh`.
// It sends the events "pagechange", and "serverback" when an outage ends.

import { segments } from "./address.js";
import { ApiError, isReport } from "./api.js";
import { fill, h } from "./dom.js";
import { prose } from "./messages.js";
import { startPolling } from "./poller.js";
import { themeSwitch } from "./theme.js";
import { empty, notice } from "./widgets.js";

const main = h("main", { tabindex: -1 });
const banner = h("div", { class: "banner", role: "alert" });
const announcements = h("div", { class: "announcements stack tight", "aria-live": "polite" });
let poller;
let isAway = false;

export const refreshNow = () => poller?.now();

/** For news of work that the user has walked away from. It stays on every page until it is dismissed. */
export function announce(kind, ...content) {
  const dismiss = h("button", { class: "link", onclick: () => node.remove() }, "Dismiss");
  const node = notice(kind, content, " ", dismiss);
  announcements.append(node);
  return node;
}

export function setTitle(text) {
  document.title = `${text} · cnntune`;
}

export function startShell({ pageAt, signInPage, sections = {}, tools = [] }) {
  const nav = h("nav", { "aria-label": "Sections" });
  const brand = h("a", { class: "brand", href: "#/" }, "cnntune", isReport && h("span", null, " report"));
  const skip = h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content");
  const bar = h("header", { class: "bar" }, skip, brand, nav, h("div", { class: "row tools" }, themeSwitch(), tools));
  document.body.append(bar, banner, announcements, main);

  function show(page) {
    poller?.stop();
    fill(banner);
    main.replaceChildren(page.node);
    dispatchEvent(new Event("pagechange"));
    poller = page.refresh && startPolling(page.refresh, { onSuccess, onFailure });
  }

  function onSuccess() {
    fill(banner);
    if (!isAway) return;
    isAway = false;
    for (const stale of document.querySelectorAll(".notice.outage")) stale.remove();
    dispatchEvent(new Event("serverback"));
  }

  function onFailure(error) {
    isAway ||= Boolean(error.isOutage);
    if (error.status === 401) show(signInPage());
    else if (error.status === 404) show(missingPage(error.message));
    else if (error.isOutage) fill(banner, "The server is away. This page catches up when it is back.");
    else fill(banner, prose(error.message));
    if (!(error instanceof ApiError)) reportError(error);
  }

  function navigate() {
    const current = segments()[0] ?? "searches";
    const link = ([name, label]) => h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, label);
    fill(nav, Object.entries(sections).map(link));
    show(pageAt(segments()) ?? missingPage("There is no page at this address."));
  }

  // The page's own request meets the same trouble, and is repeated until that is over.
  addEventListener("requestfailed", ({ detail: error }) => {
    if (error.status === 401 || error.isOutage) refreshNow();
  });
  addEventListener("hashchange", () => {
    const fromTabs = document.activeElement?.closest(".tabs");
    navigate();
    ((fromTabs && main.querySelector(".tabs [aria-current]")) || main).focus({ preventScroll: true });
    scrollTo(0, 0);
  });
  navigate();
}

function missingPage(message) {
  return { node: empty("Not found", prose(message), h("a", { class: "button", href: "#/" }, "Back to the start")) };
}

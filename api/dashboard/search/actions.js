// Steering a search, and downloading its results.

import { isReadOnly } from "../lib/access.js";
import { go } from "../lib/address.js";
import { download, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, plural } from "../lib/format.js";
import { refreshNow } from "../lib/shell.js";
import { ask, attempt, field } from "../lib/widgets.js";
import { hasEnded, isActive } from "./budget.js";

const BRIEF = { query: { detail: "brief" } };

export function actions(search, problems) {
  const { status, path } = search;
  // Every button keeps its place whether or not it shows, so that none turns into another under the pointer.
  const button = (label, shown, work, kind) =>
    h("button", { class: kind, hidden: !shown, onclick: attempt(problems, work) }, label);
  const steer = (verb) => post(`${path}/${verb}`, undefined, BRIEF).then(refreshNow);
  const writes = !isReadOnly();
  const paused = status.state === "paused";
  return h(
    "div",
    { class: "row" },
    button(paused ? "Resume" : "Pause", writes && !hasEnded(status), () => steer(paused ? "resume" : "pause")),
    button("Extend", writes && !["failed", "cancelled"].includes(status.state), () => extend(search)),
    button("Cancel", writes && !hasEnded(status), () => ask(CANCEL, () => steer("cancel"))),
    h("a", { class: "button", href: `#/new?clone=${status.id}` }, "Clone"),
    button("Delete", writes && !isActive(status), () => ask(DELETE, () => remove(path).then(() => go("/searches")))),
    button("↓ CSV", true, () => download(`${path}/trials.csv`, "trials.csv")),
    button("↓ Report", true, () => download(`${path}/report.html`, "report.html", { importance: true })),
    button("↓ Model", status.best, () => download(`${path}/model`, "best.keras"), "primary"),
  );
}

const CANCEL = {
  title: "Cancel this search?",
  content: "It cannot be resumed. The best model so far can still be downloaded.",
  verb: "Cancel the search",
  danger: true,
};
const DELETE = {
  title: "Delete this search?",
  content: "Its trials and its model are deleted for good. The data set stays.",
  verb: "Delete the search",
  danger: true,
};

function extend({ status, path }) {
  const input = (name, step, value) =>
    h("input", { type: "number", name, step, min: 0, value, placeholder: "no limit" });
  const usedMinutes = Math.max(status.max_minutes ?? 0, status.seconds / 60);
  const content = [
    field(
      "Minutes in all",
      input("max_minutes", "any", status.max_minutes && Math.ceil(usedMinutes * 2)),
      `${duration(status.seconds)} used`,
    ),
    field(
      "Trials in all",
      input("max_trials", 1, status.max_trials && status.max_trials * 2),
      `${plural(status.trial_count, "trial")} started`,
    ),
    h("p", { class: "note" }, "An empty field lifts that limit. With neither, it runs until you cancel it."),
  ];
  ask({ title: "Extend this search", content, verb: "Extend the search" }, (form) => {
    const totals = [...form].filter(([, value]) => value).map(([name, value]) => [name, Number(value)]);
    const lift = [...form].filter(([, value]) => !value).map(([name]) => name);
    return post(`${path}/extend`, { ...Object.fromEntries(totals), lift }, BRIEF).then(refreshNow);
  });
}

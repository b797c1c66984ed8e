// Steering a search, and downloading its results.

import { go } from "../lib/address.js";
import { download, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, plural } from "../lib/format.js";
import { refreshNow } from "../lib/shell.js";
import { ask, attempt, field, notice } from "../lib/widgets.js";
import { writeButton, writeLink } from "../lib/writing.js";
import { hasEnded, isActive } from "./budget.js";
import { goOn } from "./go-on.js";

const BRIEF = { query: { detail: "brief" } };

export function actions(search, problems) {
  const { status, path } = search;
  // Every button keeps its place whether or not it shows, so that none turns into another under the pointer.
  const attributes = (shown, work) => ({ hidden: !shown, onclick: attempt(problems, work) });
  const change = (label, shown, work) => writeButton(attributes(shown, work), label);
  const save = (label, shown, work, kind) => h("button", { class: kind, ...attributes(shown, work) }, label);
  const steer = (verb) => post(`${path}/${verb}`, undefined, BRIEF).then(refreshNow);
  const format = status.spec.search?.deploy?.format ?? "keras";
  const paused = status.state === "paused";
  return h(
    "div",
    { class: "row" },
    change(paused ? "Resume" : "Pause", !hasEnded(status), () => steer(paused ? "resume" : "pause")),
    change("Extend", !["failed", "cancelled"].includes(status.state), () => extend(search)),
    change("Cancel", !hasEnded(status), () => ask(CANCEL, () => steer("cancel"))),
    change("Go on", hasEnded(status) && status.best, () => goOn(search)),
    writeLink(`#/new?clone=${status.id}`, "Clone"),
    change("Delete", !isActive(status), () => ask(DELETE, () => remove(path).then(() => go("/searches")))),
    save("↓ CSV", true, () => download(`${path}/trials.csv`, "trials.csv")),
    save("↓ Report", true, () => download(`${path}/report.html`, "report.html", { importance: true })),
    save("↓ Model", status.best, () => download(`${path}/model`, `best.${format}`, { format }), "primary"),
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
    status.stop_reason === "exhausted" &&
      notice("warning", "It found nothing left to try. To widen its ranges, clone it instead."),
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
    const totals = Object.fromEntries([...form].map(([name, value]) => [name, value ? Number(value) : null]));
    const lift = Object.keys(totals).filter((name) => totals[name] === null);
    const reason = whyNothingWouldHappen(status, totals);
    if (reason) throw new Error(reason);
    return post(`${path}/extend`, { ...totals, lift }, BRIEF).then(refreshNow);
  });
}

/** The server takes such totals in silence, so that a program may safely send its request twice. */
function whyNothingWouldHappen(status, { max_trials, max_minutes }) {
  const { stop_reason, trial_count } = status;
  if (stop_reason === "max_trials" && max_trials === trial_count) {
    return `The search has had its ${plural(trial_count, "trial")}. Give a larger number of trials, or none.`;
  }
  const isUnchanged = max_trials === status.max_trials && max_minutes === status.max_minutes;
  // Extending also lifts a target that was reached.
  return isUnchanged && stop_reason !== "target" && "These are the limits that it has now. Raise one, or empty it.";
}

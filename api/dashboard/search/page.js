// One search: its heading, its figures and its tabs. A tab is `{node, update(), load?()}`.

import { isReport } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { prose } from "../lib/messages.js";
import { setTitle } from "../lib/shell.js";
import { badge, notice, problemSlot, stack, stat } from "../lib/widgets.js";
import { actions } from "./actions.js";
import { hasEnded, hasLimit, isActive, outlook, progressMeter, progressOf } from "./budget.js";
import { compareTab } from "./compare.js";
import { costTab } from "./cost.js";
import { evaluationOf } from "./evaluation.js";
import { labelsTab } from "./labels.js";
import { nextStepsTab } from "./next-steps.js";
import { overviewTab } from "./overview.js";
import { parametersTab } from "./parameters.js";
import { specTab } from "./spec.js";
import { speedTab } from "./speed.js";
import { openSearch } from "./store.js";
import { trialTab } from "./trial.js";
import { winnerTab } from "./winner.js";

const MOST_WARNINGS = 50;
const TABS = new Map([
  ["", ["Overview", overviewTab]],
  ["parameters", ["Parameters", parametersTab]],
  ["cost", ["Score and cost", costTab]],
  ["speed", ["Speed", speedTab]],
  ["winner", ["Winner", winnerTab]],
  ["labels", ["Labels", labelsTab]],
  ["next", ["Next steps", nextStepsTab]],
  ["compare", ["Compare", compareTab]],
  ["spec", ["Spec", specTab]],
  ["trials", [null, trialTab]],
]);

export function searchPage(id, tabName = "", number = "") {
  if (!TABS.has(tabName)) return null;
  const search = openSearch(id);
  const problems = problemSlot();
  const heading = h("div", { class: "heading" }, h("p", { class: "note" }, "Loading…"));
  const summary = h("div", { class: "stack" });
  const tabs = h("nav", { class: "tabs", "aria-label": "Views of the search" });
  const tab = TABS.get(tabName)[1](search, { number: Number(number), redraw });

  function redraw() {
    const { status } = search;
    if (!status || !node.isConnected) return;
    setTitle(
      isActive(status) && hasLimit(status) ? `${format.percent(progressOf(status))} ${status.name}` : status.name,
    );
    fill(heading, title(status), !isReport && actions(search, problems));
    fill(summary, notices(search), figures(search));
    const isFirst = !tabs.hasChildNodes();
    fill(tabs, tabLinks(search, tabName, number));
    if (isFirst) tabs.scrollLeft = tabs.querySelector("[aria-current]").offsetLeft - tabs.clientWidth / 3;
    tab.update();
  }

  async function refresh() {
    redraw();
    await search.sync();
    redraw();
    if (tab.load) await tab.load().then(redraw);
    if (isReport) return null;
    return isActive(search.status) || search.status.trial_states.running ? 1500 : 4000;
  }

  const node = stack(heading, problems, summary, tabs, tab.node);
  return { node, refresh };
}

function title(status) {
  const data = h("a", { href: `#/datasets/${status.dataset_id}` }, "data set");
  const facts = `${status.spec.search?.algorithm ?? "auto"} search · ${format.moment(status.created_at)} · ${status.id}`;
  return h(
    "div",
    null,
    h("div", { class: "row" }, h("h1", null, status.name), badge(status.state)),
    h("p", { class: "note" }, facts, !isReport && [" · ", data]),
  );
}

function notices({ status, trials }) {
  const all = [...new Set([...status.warnings, ...trials.flatMap((trial) => trial.profile?.warnings ?? [])])];
  const warnings = h(
    "ul",
    null,
    all.slice(0, MOST_WARNINGS).map((warning) => h("li", null, prose(warning))),
  );
  const count = format.plural(all.length, "warning");
  return [
    status.error && notice("bad", status.error),
    status.waiting_for && notice("warning", status.waiting_for),
    all.length > 0 && h("details", { class: "notice warning" }, h("summary", null, count), warnings),
  ];
}

function figures(search) {
  const { best, ...status } = search.status;
  const test = evaluationOf(status);
  const states = Object.entries(status.trial_states).map(
    ([state, count]) => `${format.count(count)} ${format.words(state)}`,
  );
  const outOf = (limit) => limit && h("span", null, ` of ${limit}`);
  const winner = best && h("a", { href: search.link(`trials/${best.number}`) }, `trial ${best.number}`);
  const noTest = hasEnded(status) ? "not measured" : "measured once, at the end";
  return h(
    "div",
    { class: "stats" },
    stat(
      `Best ${format.metric(status.objective)}`,
      format.score(best?.score),
      best ? [winner, `, ${format.compact(best.parameter_count)} weights`] : "no score yet",
    ),
    stat(`On the ${test?.split ?? "test"} split`, format.score(test?.score), test ? testDetail(test) : noTest),
    stat(
      "Trials",
      [format.count(status.trial_count), outOf(status.max_trials && format.count(status.max_trials))],
      states.join(", "),
    ),
    stat(
      "Training time",
      [format.duration(status.seconds), outOf(status.max_minutes && format.duration(status.max_minutes * 60))],
      outlook(status),
      !hasEnded(status) && progressMeter(status),
    ),
  );
}

function testDetail({ metric, interval, samples }) {
  const [low, high] = interval.map(format.score);
  const certainty = low === high ? `on ${format.plural(samples, "sample")}` : `95% interval ${low} to ${high}`;
  return metric ? `${format.metric(metric)}, ${certainty}` : certainty;
}

function tabLinks(search, current, number) {
  const link = (page, label, isCurrent) =>
    h("a", { href: search.link(page), "aria-current": isCurrent && "page" }, label);
  const picked = search.picked.length;
  const named = [...TABS].filter(([, [label]]) => label);
  return [
    named.map(([name, [label]]) =>
      link(name, name === "compare" && picked ? `${label} (${picked})` : label, name === current),
    ),
    current === "trials" && link(`trials/${number}`, `Trial ${number}`, true),
  ];
}

// Where the time went, and what would make the search faster.

import { chart } from "../charts/chart.js";
import { timelineFigure } from "../charts/timeline.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, percent, sentenceCase } from "../lib/format.js";
import { bars, card, columns, notice, stack } from "../lib/widgets.js";
import { trialLink } from "./columns.js";

const PARTS = {
  compute: "Training steps",
  input_wait: "Waiting for input",
  tracing: "Building and tracing",
  validation: "Validation",
  checkpoints: "Checkpoints",
  callbacks: "Progress reports",
};

export function speedTab(search) {
  const timeline = chart("Timeline", { onPick: search.openTrial });
  const [parts, advice] = [h("div"), h("div", { class: "stack tight" })];
  return {
    node: stack(
      card("Timeline", "What each worker trained. Gaps are time that it spent on anything else.", timeline.node),
      columns(card("Where the time went", "Over all trials.", parts), card("Advice on speed", null, advice)),
    ),
    update() {
      const workers = new Set(search.trials.flatMap((trial) => trial.attempts.map((attempt) => attempt.worker)));
      timeline.node.style.height = `${Math.min(120 + 44 * workers.size, 900)}px`;
      timeline.show((colors) => timelineFigure(search, colors));
      fill(parts, timeParts(search.trials));
      fill(advice, commonAdvice(search));
    },
  };
}

export function timeParts(trials) {
  const totals = new Map();
  for (const [part, seconds] of trials.flatMap((trial) => Object.entries(trial.profile?.seconds ?? {}))) {
    totals.set(part, (totals.get(part) ?? 0) + seconds);
  }
  const all = [...totals.values()].reduce((sum, seconds) => sum + seconds, 0);
  if (!all) return h("p", { class: "note" }, "Nothing has been measured.");
  const row = ([part, seconds]) => [
    PARTS[part] ?? sentenceCase(part),
    seconds / all,
    `${duration(seconds)} · ${percent(seconds / all)}`,
  ];
  return bars([...totals].sort((a, b) => b[1] - a[1]).map(row));
}

/** Remarks that differ only in their figures are one remark, quoted from the best trial that has it. */
function commonAdvice(search) {
  const kinds = new Map();
  for (const trial of search.ranked) {
    for (const text of trial.profile?.advice ?? []) {
      const kind = text.replace(/\d[\d.,]*/g, "");
      if (!kinds.has(kind)) kinds.set(kind, { text, trial, trials: new Set() });
      kinds.get(kind).trials.add(trial);
    }
  }
  if (!kinds.size) return h("p", { class: "note" }, "No trial has shown a cause of slowness.");
  const remark = ({ text, trial, trials }) => {
    const others = trials.size > 1 && ` and ${count(trials.size - 1)} more`;
    return notice("info", text, " ", h("small", null, trialLink(search, trial, `Trial ${trial.number}`), others));
  };
  return [...kinds.values()]
    .sort((a, b) => b.trials.size - a.trials.size)
    .slice(0, 8)
    .map(remark);
}

// Trials side by side.

import { chart } from "../charts/chart.js";
import { comparedCurves } from "../charts/curves.js";
import { fill, h } from "../lib/dom.js";
import { compact, value } from "../lib/format.js";
import { card, columns, table } from "../lib/widgets.js";
import { ownColumns, parameterColumns, trialLink } from "./columns.js";

const MEASURES = [
  { title: "FLOPs", cell: (trial) => compact(trial.flops || null) },
  { title: "Samples a second", cell: (trial) => compact(trial.profile?.samples_per_second) },
  { title: "Inference, ms", cell: (trial) => value(trial.profile?.inference_ms ?? undefined) },
];

export function compareTab(search) {
  const [note, sides] = [h("span"), h("div")];
  const curves = chart("Learning curves", { size: "tall", onPick: search.openTrial });
  return {
    node: columns(card("Side by side", note, sides), card("Learning curves", null, curves.node)),
    update() {
      const trials = search.picked.length ? search.picked : search.ranked.slice(0, 3);
      const parameters = parameterColumns(search).filter((row) => trials.some((trial) => row.of(trial) !== undefined));
      const differs = (row) =>
        parameters.includes(row) && new Set(trials.map((trial) => JSON.stringify(row.of(trial)))).size > 1;
      const side = (trial) => ({
        title: trialLink(search, trial, `Trial ${trial.number}`),
        cell: (row) => row.cell(trial),
      });
      const names = { title: h("span", { class: "unseen" }, "Measure"), cell: (row) => row.title };
      const rows = [...ownColumns(search).slice(1), ...MEASURES, ...parameters];
      fill(
        note,
        !search.picked.length && "The best trials; tick others in the leaderboard. ",
        "Parameters that differ are marked.",
      );
      fill(sides, trials.length > 0 && table([names, ...trials.map(side)], rows, (row) => differs(row) && "differs"));
      curves.show((colors) => comparedCurves(search, trials, colors));
    },
  };
}

// The Pareto front.

import { chart } from "../charts/chart.js";
import { paretoFigure, paretoFront } from "../charts/scatters.js";
import { option, setOption } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { compact, score, value } from "../lib/format.js";
import { card, columns, problemSlot, table } from "../lib/widgets.js";
import { ownColumns } from "./columns.js";
import { modelButton } from "./trial.js";

const COSTS = [
  { key: "", title: "Weights", of: (trial) => trial.parameter_count, show: compact },
  { key: "file_megabytes", title: "File, MB", of: (trial) => trial.profile?.file_megabytes, show: value },
  { key: "flops", title: "FLOPs", of: (trial) => trial.flops, show: compact },
  { key: "inference_ms", title: "Inference, ms", of: millisecondsOf, show: value },
];

/** Where the search is for a device, the time in that runtime. */
function millisecondsOf({ profile }) {
  return profile?.file_milliseconds ?? profile?.inference_ms;
}

export function costTab(search, { redraw }) {
  const plot = chart("Score against cost", { size: "tall", onPick: search.openTrial });
  const [choices, front] = [h("div", { class: "segments", role: "group", "aria-label": "Cost" }), h("div")];
  const problems = problemSlot();
  const model = { title: "Model", cell: (trial) => trial.has_model && modelButton(search, trial, problems, "↓") };
  const choice = (cost, isChosen) => {
    const onclick = () => (setOption("cost", cost.key), redraw());
    return h("button", { "aria-pressed": String(isChosen), onclick }, cost.title);
  };
  return {
    node: columns(
      card("Score against cost", null, choices, plot.node),
      card("Pareto front", "No other trial is both better and cheaper than one of these.", front, problems),
    ),
    update() {
      const cost = COSTS.find((each) => each.key === option("cost")) ?? COSTS[0];
      const [number, ownScore, state] = ownColumns(search);
      const behind = {
        title: "Behind the best",
        numeric: true,
        cell: (trial) => score(Math.abs(search.ranked[0].score - trial.score)),
      };
      const spent = { title: cost.title, numeric: true, cell: (trial) => cost.show(cost.of(trial)) };
      fill(
        choices,
        COSTS.map((each) => choice(each, each === cost)),
      );
      fill(front, table([number, ownScore, behind, spent, state, model], paretoFront(search, cost.of).reverse()));
      plot.show((colors) => paretoFigure(search, cost, colors));
    },
  };
}

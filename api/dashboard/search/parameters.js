// How the parameters bear on the score.

import { chart } from "../charts/chart.js";
import { axesOf, brushed, parallelFigure } from "../charts/parallel.js";
import { sliceFigure } from "../charts/scatters.js";
import { isReadOnly } from "../lib/access.js";
import { get, isReport } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { percent, plural } from "../lib/format.js";
import { bars, card, columns, notice, stack } from "../lib/widgets.js";
import { isActive } from "./budget.js";
import { leaderboard } from "./leaderboard.js";

const INSIGHTS_EVERY_MS = 15_000;
const FEWEST_TRIALS = 8;
const TRIALS_FOR_CONFIDENCE = 30;

export function parametersTab(search, { redraw }) {
  const [importance, edges] = [h("div"), h("div", { class: "stack tight" })];
  const importanceCard = card(
    "Importance",
    "Each parameter's share in what separates good trials from bad ones.",
    importance,
  );
  const parallel = parallelCoordinates(search, redraw);
  const slices = sliceGrid(search);
  let insights;
  let askedAt = -Infinity;

  return {
    node: stack(
      parallel.node,
      columns(
        importanceCard,
        card("Ranges", "Where the best trials press against a limit, or training diverges.", edges),
      ),
      card(
        "Score against each parameter",
        "Hollow dots are trials that were cut short, and crosses those that broke.",
        slices.node,
      ),
    ),
    async load() {
      const due = !isActive(search.status) || performance.now() - askedAt > INSIGHTS_EVERY_MS;
      if (insights?.revision >= search.status.revision || !due) return;
      insights = await get(`${search.path}/insights`);
      askedAt = performance.now();
    },
    update() {
      importanceCard.hidden = insights?.importance === null;
      fill(importance, insights ? importanceBars(insights) : h("p", { class: "note" }, "Working it out…"));
      fill(edges, insights && edgeHints(search, insights));
      parallel.update();
      slices.update();
    },
  };
}

function importanceBars({ importance, trials }) {
  if (!importance?.length)
    return h("p", { class: "note" }, `This needs at least ${FEWEST_TRIALS} trials, with different values and scores.`);
  const label = (each) =>
    each.trials < trials ? `${each.parameter} (in ${plural(each.trials, "trial")})` : each.parameter;
  const caveat = trials < TRIALS_FOR_CONFIDENCE ? ", so take it as a rough guide" : "";
  return [
    bars(importance.map((each) => [label(each), each.share / importance[0].share, percent(each.share)])),
    h("p", { class: "note padded" }, `From ${plural(trials, "trial")}${caveat}.`),
  ];
}

function edgeHints(search, { edges, trials }) {
  if (trials < FEWEST_TRIALS) return h("p", { class: "note" }, `This needs at least ${FEWEST_TRIALS} trials.`);
  if (!edges.length) return h("p", { class: "note" }, "Nothing suggests that a range is too narrow, or diverges.");
  const clone = h("p", null, h("a", { href: `#/new?clone=${search.id}` }, "Clone the search to change them"));
  return [edges.map((edge) => notice("warning", edge.message)), !isReport && !isReadOnly() && clone];
}

function parallelCoordinates(search, redraw) {
  const brushes = new Map();
  const board = leaderboard(search, redraw);
  const plot = chart("Parallel coordinates", { size: "tall", onPick: search.openTrial, onSelect });
  const clear = h("button", { onclick: () => (brushes.clear(), redraw()) }, "Show all trials");
  const chosen = h("div", { class: "stack tight", hidden: true }, h("div", null, clear), board.node);

  function onSelect({ x, y }) {
    const axis = axesOf(search, search.dimensions)[Math.round((x[0] + x[1]) / 2)];
    if (axis)
      brushes.set(
        axis.name,
        y.toSorted((a, b) => a - b),
      );
    redraw();
  }

  const note =
    "A line for each trial: the stronger its colour, the better, and red if it broke. Drag along an axis to narrow them down.";
  return {
    node: card("Parallel coordinates", note, h("div", { class: "scroll" }, plot.node), chosen),
    update() {
      const axes = axesOf(search, search.dimensions);
      plot.node.style.minWidth = `${axes.length * 84}px`;
      plot.show((colors, width) => parallelFigure(search, axes, brushes, colors, width));
      chosen.hidden = !brushes.size;
      if (brushes.size) board.show(brushed([...search.ranked, ...search.broken], axes, brushes));
    },
  };
}

function sliceGrid(search) {
  const node = h("div", { class: "grid" });
  const plots = new Map();
  return {
    node,
    update() {
      for (const dimension of search.dimensions) {
        const { name } = dimension;
        if (!plots.has(name)) {
          plots.set(name, chart(`Score against ${name}`, { size: "small", onPick: search.openTrial }));
          node.append(h("div", null, h("h3", null, name), plots.get(name).node));
        }
        plots.get(name).show((colors) => sliceFigure(search, dimension, colors));
      }
    },
  };
}

// A confusion matrix comes as its cells that are not 0: `[true class, predicted class, count]`.

import { percent } from "../lib/format.js";
import { clipped } from "./traces.js";

const MOST_DRAWN = 40;
const MOST_OF_MANY = 20;
const MOST_NUMBERED = 20;

/** The classes to draw: all of them or, of many, those of the commonest mistakes, each pair side by side. */
export function mostConfused(cells, classCount) {
  if (classCount <= MOST_DRAWN) return [...Array(classCount).keys()];
  const commonest = cells.toSorted((a, b) => (a[0] === a[1]) - (b[0] === b[1]) || b[2] - a[2]);
  return [...new Set(commonest.flatMap(([truth, guess]) => [truth, guess]))].slice(0, MOST_OF_MANY);
}

/** The shade is a cell's share of its whole row, so that small classes count as much as large ones. */
export function confusionFigure(cells, drawn, allClasses, colors) {
  const classes = drawn.map((index) => allClasses[index]);
  const [matrix, totals] = [drawn.map(() => drawn.map(() => 0)), drawn.map(() => 0)];
  for (const [truth, guess, count] of cells) {
    const [row, column] = [drawn.indexOf(truth), drawn.indexOf(guess)];
    if (row >= 0) totals[row] += count;
    if (row >= 0 && column >= 0) matrix[row][column] = count;
  }
  const shares = matrix.map((row, truth) => row.map((cell) => cell / (totals[truth] || 1)));
  const describe = (cell, truth, guess) =>
    cell
      ? `${cell} × ${clipped(classes[truth], 40)} taken for ${clipped(classes[guess], 40)} (${percent(shares[truth][guess])})`
      : "";
  const axis = (title) => ({
    title,
    tickvals: [...classes.keys()],
    ticktext: classes.map((name) => clipped(name, 18)),
    showgrid: false,
    ticks: "",
  });
  const heatmap = {
    type: "heatmap",
    z: shares,
    zmin: 0,
    zmax: 1,
    colorscale: [
      [0, colors.grid],
      [0.001, colors.ramp[1]],
      [1, colors.deep],
    ],
    showscale: false,
    xgap: 2,
    ygap: 2,
    text: matrix.map((row) => row.map((cell) => String(cell || ""))),
    texttemplate: classes.length <= MOST_NUMBERED ? "%{text}" : "",
    hovertext: matrix.map((row, truth) => row.map((cell, guess) => describe(cell, truth, guess))),
    hoverinfo: "text",
  };
  return {
    data: [heatmap],
    layout: { xaxis: axis("predicted"), yaxis: { ...axis("true class"), autorange: "reversed" } },
  };
}

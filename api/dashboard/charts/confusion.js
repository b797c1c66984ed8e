import { percent } from "../lib/format.js";
import { clipped } from "./traces.js";

const MOST_LABELLED = 40;
const MOST_NUMBERED = 16;

/** The shade is a cell's share of its row, so that small classes count as much as large ones. */
export function confusionFigure(matrix, classes, colors) {
  const shares = matrix.map((row) => {
    const total = row.reduce((sum, cell) => sum + cell, 0);
    return row.map((cell) => cell / (total || 1));
  });
  const describe = (cell, truth, guess) =>
    cell
      ? `${cell} × ${clipped(classes[truth], 40)} taken for ${clipped(classes[guess], 40)} (${percent(shares[truth][guess])})`
      : "";
  const axis = (title) => ({
    title,
    tickvals: [...classes.keys()],
    ticktext: classes.map((name) => clipped(name, 18)),
    showticklabels: classes.length <= MOST_LABELLED,
    showgrid: false,
    ticks: "",
  });
  const gap = classes.length <= MOST_LABELLED ? 2 : 0;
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
    xgap: gap,
    ygap: gap,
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

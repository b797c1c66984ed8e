// Parallel coordinates, from plain lines. Plotly's own kind needs WebGL and `eval`, and has no place for a
// parameter that a trial did not use.

import * as format from "../lib/format.js";
import { NO_SCORES, clipped, describe, remark, thinned } from "./traces.js";

const UNUSED = -0.12;
const MOST_LINES = 240;

/** The score comes last. An axis is `{name, positionOf(trial), ticks}`, with positions from 0 to 1. */
export function axesOf(search, dimensions) {
  const scores = search.ranked.map((trial) => trial.score).sort((a, b) => search.sign * (a - b));
  const [worst, best] = [scores[0], scores.at(-1)];
  const isLog = !search.status.maximize && best > 0 && worst > 20 * best;
  const scale = isLog ? Math.log : (score) => score;
  const position = (score) => (best === worst ? 1 : (scale(score) - scale(worst)) / (scale(best) - scale(worst)));
  const marks = search.ranked.length ? [...new Set([worst, (worst + best) / 2, best])] : [];
  const drawn = [...search.ranked, ...search.broken];
  const score = {
    name: search.status.objective,
    positionOf: (trial) => (trial.score === null ? UNUSED : position(trial.score)),
    ticks: [
      ...marks.map((each) => [position(each), format.score(each)]),
      ...(search.broken.length ? [[UNUSED, "broke"]] : []),
    ],
  };
  const axis = (dimension) => ({
    name: dimension.name,
    positionOf: (trial) => (dimension.isUsedBy(trial) ? dimension.positionOf(trial) : UNUSED),
    ticks: [...dimension.ticks, ...(drawn.every(dimension.isUsedBy) ? [] : [[UNUSED, "unused"]])],
  });
  return [...dimensions.map(axis), score];
}

/** `brushes` maps an axis' name to the span `[low, high]` that the user chose on it. */
export function brushed(trials, axes, brushes) {
  const within = (position, [low, high]) => position >= low && position <= high;
  const limited = axes.filter((axis) => brushes.has(axis.name));
  return trials.filter((trial) => limited.every((axis) => within(axis.positionOf(trial), brushes.get(axis.name))));
}

export function parallelFigure(search, axes, brushes, colors, width) {
  if (!search.ranked.length && !search.broken.length) return NO_SCORES;
  const chosen = brushed(search.ranked, axes, brushes);
  const shown = thinned(chosen, MOST_LINES);
  const broken = brushed(search.broken, axes, brushes);
  const crossed = thinned(broken, MOST_LINES / 4);
  const shades = colors.ramp.length;
  const shadeOf = (trial) => shades - 1 - Math.floor(((search.rankOf(trial) - 1) / search.ranked.length) * shades);
  const lines = colors.ramp.map((color, shade) =>
    bundle(
      shown.filter((trial) => shadeOf(trial) === shade),
      axes,
      color,
      shown.length > 60 ? 0.5 : 1.3,
    ),
  );
  const best = bundle(
    shown.filter((trial) => trial === search.ranked[0]),
    axes,
    colors.best,
    3,
  );
  const letters = Math.max(Math.floor(width / axes.length / 7), 8);
  const hasUnused = axes.some((axis) => axis.ticks.at(-1)[0] === UNUSED);
  return {
    data: [
      { ...bundle(crossed, axes, colors.bad, 1), name: "broken", opacity: 0.5 },
      ...lines,
      best,
      handles([...shown, ...crossed], axes),
      labels(axes, letters, colors),
    ],
    layout: {
      showlegend: false,
      dragmode: "select",
      // Otherwise Plotly widens an upright drag to the whole chart, and the axis is lost.
      selectdirection: "d",
      selections: [],
      annotations: remark(shown.length + crossed.length, chosen.length + broken.length),
      uirevision: JSON.stringify([...brushes]),
      margin: { l: 4, r: 4, t: 8, b: 4 },
      xaxis: {
        side: "top",
        range: [-0.5, axes.length - 0.5],
        tickvals: axes.map((_, index) => index),
        ticktext: axes.map((axis) =>
          axis.name
            .split(/(?<=\.)/)
            .map((part) => clipped(part, letters))
            .join("<br>"),
        ),
        tickangle: 0,
        tickfont: { color: colors.text },
        gridcolor: colors.faint,
      },
      yaxis: { visible: false, range: [hasUnused ? UNUSED - 0.05 : -0.05, 1.05] },
      shapes: axes.flatMap((axis, index) =>
        brushes.has(axis.name) ? [band(index, brushes.get(axis.name), colors)] : [],
      ),
    },
    config: { displayModeBar: false, doubleClick: false },
  };
}

function bundle(trials, axes, color, width) {
  return {
    mode: "lines",
    line: { color, width, shape: "spline", smoothing: 0.4 },
    x: trials.flatMap(() => [...axes.keys(), null]),
    y: trials.flatMap((trial) => [...axes.map((axis) => axis.positionOf(trial)), null]),
    hoverinfo: "skip",
  };
}

/** Unseen dots at the score's end of each line, which tell what trial it is. */
function handles(trials, axes) {
  return {
    mode: "markers",
    marker: { opacity: 0 },
    x: trials.map(() => axes.length - 1),
    y: trials.map(axes.at(-1).positionOf),
    customdata: trials.map((trial) => trial.number),
    hovertext: trials.map(describe),
    hoverinfo: "text",
  };
}

function labels(axes, letters, colors) {
  const ticks = axes.flatMap((axis, x) => axis.ticks.map(([y, text]) => ({ x, y, text })));
  const halo = ["1px 0", "-1px 0", "0 1px", "0 -1px"].map((offset) => `${offset} 2px ${colors.surface}`).join(", ");
  return {
    mode: "text",
    x: ticks.map((tick) => tick.x + 0.03),
    y: ticks.map((tick) => tick.y),
    text: ticks.map((tick) => clipped(tick.text, letters)),
    textposition: "middle right",
    textfont: { size: 11, color: colors.text, shadow: halo },
    hoverinfo: "skip",
  };
}

function band(index, [y0, y1], colors) {
  return { type: "line", x0: index, x1: index, y0, y1, line: { color: colors.accent, width: 12 }, opacity: 0.35 };
}

// The score against one parameter, and against a cost.

import { NO_SCORES, clipped, describe, dots, remark, scoreAxis, thinned } from "./traces.js";

export function sliceFigure(search, dimension, colors) {
  const users = search.ranked.filter(dimension.isUsedBy);
  const broken = search.broken.filter(dimension.isUsedBy);
  if (!users.length && !broken.length) return "No trial with a score has used it.";
  const [shown, crossed] = [thinned(users, 200), thinned(broken, 100)];
  // Trials with the same value would hide each other. The shift is the same for a trial in every drawing.
  const shift = (trial) => (((trial.number * 0.618) % 1) - 0.5) * dimension.spacing * 0.25;
  const margin = Math.max(dimension.spacing / 3, 0.06);
  const xOf = (trial) => dimension.positionOf(trial) + shift(trial);
  const strip = { domain: [0, 0.1], tickvals: [0], ticktext: ["broke"], showgrid: false, zeroline: false };
  return {
    data: [...dots(search, shown, xOf, colors), ...(crossed.length ? [crosses(crossed, xOf, colors)] : [])],
    layout: {
      showlegend: false,
      margin: { l: 4, r: 20, t: 8, b: 4 },
      xaxis: {
        anchor: crossed.length ? "y2" : "y",
        range: [-margin, 1 + margin],
        tickvals: dimension.ticks.map(([position]) => position),
        ticktext: dimension.ticks.map(([, text]) => clipped(text, 16)),
      },
      yaxis: { ...scoreAxis(search), title: "", ...around(shown), domain: [crossed.length ? 0.14 : 0, 1] },
      ...(crossed.length && { yaxis2: { ...strip, fixedrange: true, automargin: true } }),
      annotations: remark(shown.length + crossed.length, users.length + broken.length),
    },
    config: { displayModeBar: false },
  };
}

/** Broken trials have no score, so they lie in a strip of their own. */
function crosses(trials, xOf, colors) {
  return {
    name: "broken",
    uid: "broken",
    yaxis: "y2",
    mode: "markers",
    marker: { color: colors.bad, symbol: "x", size: 7 },
    x: trials.map(xOf),
    y: trials.map(() => 0),
    customdata: trials.map((trial) => trial.number),
    hovertext: trials.map(describe),
    hoverinfo: "text",
  };
}

/** The trials that no other beats in both score and cost, cheapest first. */
export function paretoFront(search, costOf) {
  const front = [];
  for (const trial of search.ranked.filter(costOf).toSorted((a, b) => costOf(a) - costOf(b))) {
    if (!front.length || search.sign * (trial.score - front.at(-1).score) > 0) front.push(trial);
  }
  return front;
}

export function paretoFigure(search, cost, colors) {
  const known = search.ranked.filter(cost.of);
  if (!known.length) return search.ranked.length ? "No trial has this measure." : NO_SCORES;
  const front = paretoFront(search, cost.of);
  const shown = [...new Set([...thinned(known, 500), ...front])];
  const line = {
    name: "Pareto front",
    mode: "lines",
    line: { color: colors.best, width: 2, shape: "hv" },
    x: front.map(cost.of),
    y: front.map((trial) => trial.score),
    hoverinfo: "skip",
  };
  return {
    data: [line, ...dots(search, shown, cost.of, colors)],
    layout: {
      uirevision: cost.title,
      xaxis: { title: cost.title, type: "log", ...logTicks(shown.map(cost.of), cost.show) },
      yaxis: { ...scoreAxis(search), ...around(shown) },
      annotations: remark(shown.length, known.length),
    },
  };
}

function logTicks(values, show) {
  const [low, high] = [Math.log10(Math.min(...values)), Math.log10(Math.max(...values))];
  if (high - low < 0.7) return {};
  const steps = high - low > 3 ? [1] : [1, 2, 5];
  const powers = Array.from({ length: Math.ceil(high - low) + 2 }, (_, index) => 10 ** (Math.floor(low) + index));
  const tickvals = powers.flatMap((power) => steps.map((step) => step * power));
  return { tickvals, ticktext: tickvals.map(show) };
}

/** Around a single score, Plotly would show everything from one below it to one above. */
function around(trials) {
  if (!trials.length) return { visible: false };
  const { score } = trials[0];
  const margin = Math.abs(score) / 20 || 0.05;
  return trials.every((trial) => trial.score === score)
    ? { type: "linear", range: [score - margin, score + margin] }
    : {};
}

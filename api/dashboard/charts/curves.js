// Learning curves: of a search, of chosen trials, and of one trial's metrics.

import * as format from "../lib/format.js";
import { NO_SCORES, describe, epochAxis, plain, remark, scoreAxis } from "./traces.js";

const MOST_CURVES = 30;

function curve(trial, color, width, extra) {
  return {
    name: `trial ${trial.number}`,
    uid: `trial${trial.number}`,
    mode: trial.curve.length > 1 ? "lines" : "markers",
    line: { color, width },
    marker: { color, size: 3 + width },
    x: trial.curve.map((_, index) => index + 1),
    y: trial.curve,
    customdata: trial.curve.map(() => trial.number),
    hovertext: describe(trial),
    hovertemplate: "epoch %{x}: %{y:.5~g}<br>%{hovertext}<extra></extra>",
    ...extra,
  };
}

function figure(search, data, annotations) {
  const longest = Math.max(...data.map((each) => each.y.length));
  return { data, layout: { showlegend: true, xaxis: epochAxis(longest), yaxis: scoreAxis(search), annotations } };
}

/** The best, the running and the picked trials stand out from the next best. */
export function searchCurves(search, picked, colors) {
  const [best] = search.ranked;
  if (!best) return NO_SCORES;
  const running = search.ranked.filter((trial) => trial.state === "running").slice(0, MOST_CURVES);
  const marked = new Set([...picked, ...running, best]);
  const others = search.ranked.slice(0, MOST_CURVES).filter((trial) => !marked.has(trial));
  const spare = colors.series.filter((color) => color !== colors.best && color !== colors.running);
  const standOut = (trial, index) => {
    if (trial === best) return curve(trial, colors.best, 2.5, { name: `best: trial ${trial.number}`, legendrank: 1 });
    if (picked.includes(trial)) return curve(trial, spare[index % spare.length], 2);
    const group = {
      name: "running",
      legendgroup: "running",
      showlegend: trial === running.findLast((t) => t !== best),
    };
    return curve(trial, colors.running, 2, { ...group, mode: "lines+markers" });
  };
  const faint = others.map((trial) => curve(trial, colors.faint, 1, { showlegend: false, opacity: 0.7 }));
  const data = [...faint, ...[...marked].map(standOut)];
  return figure(search, data, remark(data.length, search.ranked.length));
}

export function comparedCurves(search, trials, colors) {
  if (!trials.some((trial) => trial.curve.length)) return NO_SCORES;
  const colorOf = (index) => colors.series[index % colors.series.length];
  return figure(
    search,
    trials.map((trial, index) => curve(trial, colorOf(index), 2, { mode: "lines+markers" })),
  );
}

/** One metric of one trial, in training and in validation. */
export function metricCurves(epochs, metric, colors) {
  const sides = [
    ["training", metric, { color: colors.faint, dash: "dot" }],
    ["validation", `val_${metric}`, { color: colors.accent }],
  ];
  const data = sides
    .filter(([, key]) => epochs.some((epoch) => key in epoch.metrics))
    .map(([name, key, line]) => ({
      name,
      line,
      mode: epochs.length > 40 ? "lines" : "lines+markers",
      x: epochs.map((epoch) => epoch.epoch),
      y: epochs.map((epoch) => epoch.metrics[key] ?? null),
      hovertemplate: "%{y:.5~g}",
    }));
  const layout = {
    showlegend: true,
    hovermode: "x",
    xaxis: epochAxis(epochs.length),
    yaxis: { title: plain(format.metric(metric)) },
  };
  return data.length ? { data, layout } : NO_SCORES;
}

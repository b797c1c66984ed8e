// What the charts of trials share.

import * as format from "../lib/format.js";
import { palette } from "./palette.js";

export const NO_SCORES = "This appears when a trial has finished its first epoch.";

/** Plotly reads some HTML in any text. */
export const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
export const clipped = (text, most) => plain(text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** At most `most` of the ranked trials: the best, and an even share of the rest. */
export function thinned(ranked, most) {
  if (ranked.length <= most) return ranked;
  const kept = Math.floor(most / 4);
  const stride = (ranked.length - kept) / (most - kept);
  const rest = Array.from({ length: most - kept }, (_, index) => ranked[kept + Math.floor(index * stride)]);
  return [...ranked.slice(0, kept), ...rest];
}

/** For a corner of a chart that does not show everything. */
export function remark(shown, total, things = "trials") {
  const text = `${format.count(shown)} of ${format.count(total)} ${things} drawn`;
  const corner = { xref: "paper", yref: "paper", x: 1, y: 0, xanchor: "right", yanchor: "bottom" };
  return shown < total ? [{ ...corner, text, showarrow: false, bgcolor: palette().surface, font: { size: 11 } }] : [];
}

export function describe(trial) {
  const params = Object.entries(trial.params).map(([name, value]) => clipped(`${name}: ${format.value(value)}`, 60));
  const head = `Trial ${trial.number}: ${format.score(trial.score)}`;
  const state = `${format.trialState(trial)}, ${format.plural(trial.curve.length, "epoch")}`;
  return [head, state, ...params.slice(0, 10)].join("<br>");
}

/** A dot for each trial at its score. Trials that were cut short are hollow, since their scores are too low. */
export function dots(search, trials, xOf, colors) {
  const kinds = {
    "cut short": { color: colors.faint, symbol: "circle-open", size: 7, line: { width: 1.5 } },
    completed: { color: colors.accent, size: 7, opacity: 0.7 },
    running: { color: colors.running, size: 9 },
    best: { color: colors.best, symbol: "diamond", size: 12, line: { color: colors.surface, width: 1 } },
  };
  const kindOf = ({ number, state }) => {
    if (number === search.status.best?.number) return "best";
    return state in kinds ? state : "cut short";
  };
  return Object.entries(kinds).map(([name, marker]) => {
    const own = trials.filter((trial) => kindOf(trial) === name);
    return {
      name,
      uid: name.replace(" ", "-"),
      mode: "markers",
      marker,
      x: own.map(xOf),
      y: own.map((trial) => trial.score),
      customdata: own.map((trial) => trial.number),
      hovertext: own.map(describe),
      hoverinfo: "text",
    };
  });
}

/** A few huge losses would flatten all the others. */
export function scoreAxis(search) {
  const { ranked, status } = search;
  const spread = !status.maximize && ranked[0]?.score > 0 && ranked.at(-1).score > 20 * ranked[0].score;
  return { title: plain(format.metric(status.objective)), type: spread ? "log" : "linear" };
}

export const epochAxis = (longest) => ({ title: "epoch", dtick: longest <= 12 ? 1 : undefined });

/** The unit in which a span of seconds reads best. */
export function timeUnit(seconds) {
  if (seconds < 180) return { name: "seconds", seconds: 1 };
  return seconds < 3 * 3600 ? { name: "minutes", seconds: 60 } : { name: "hours", seconds: 3600 };
}

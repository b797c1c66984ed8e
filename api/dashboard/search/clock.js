// When trials ran, in seconds.

import { serverNow } from "../lib/api.js";

const known = new WeakMap();

/** A running attempt ends when its trial was last heard of. */
export function spansOf(trial) {
  if (!known.has(trial)) {
    const spans = trial.attempts.map(({ worker, started_at, finished_at }) => {
      const start = Date.parse(started_at) / 1000;
      return { worker, start, end: Math.max(start, (finished_at ? Date.parse(finished_at) : serverNow()) / 1000) };
    });
    known.set(trial, spans);
  }
  return known.get(trial);
}

/** Counts only the time during which some trial ran, as the budget does. */
export function trainingClock(trials) {
  const stretches = [];
  let total = 0;
  for (const { start, end } of trials.flatMap(spansOf).sort((a, b) => a.start - b.start)) {
    if (!stretches.length || start > stretches.at(-1).end) stretches.push({ start, end: start, before: total });
    const last = stretches.at(-1);
    total += Math.max(end - last.end, 0);
    last.end = Math.max(last.end, end);
  }

  function at(time) {
    let [low, high] = [0, stretches.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (stretches[middle].start <= time) low = middle;
      else high = middle - 1;
    }
    const stretch = stretches[low];
    return stretch ? stretch.before + Math.max(Math.min(time, stretch.end) - stretch.start, 0) : 0;
  }

  return { total, at };
}

// When trials ran, on the search's own clock: the one that the budget counts, and that stands still in an outage.

const SLACK_SECONDS = 10;
let known = {};

/**
 * By trial, a span for each attempt: its `worker`, the time of day `start`, and `from` and `to` on the search's
 * clock, all in seconds.
 */
export function spansOf({ trials, status }) {
  if (known.trials !== trials || known.seconds !== status.seconds) {
    const spans = new Map(trials.map((trial) => [trial, trial.attempts.map((each) => spanOf(each, trial, status))]));
    placeUnclocked([...spans.values()].flat(), status.seconds);
    known = { trials, seconds: status.seconds, spans };
  }
  return known.spans;
}

/** How long workers spent on a trial. Its own `seconds` counts only the epochs that it finished. */
export function secondsOf(search, trial) {
  const spans = spansOf(search).get(trial);
  const worked = spans.reduce((sum, span) => sum + span.to - span.from, 0);
  return Math.max(worked, trial.seconds);
}

function spanOf({ worker, started_at, finished_at, clock_start, clock_end }, trial, status) {
  const start = Date.parse(started_at) / 1000;
  if (Number.isFinite(clock_start)) {
    return { worker, start, from: clock_start, to: Math.max(clock_end ?? status.seconds, clock_start) };
  }
  const measured = Object.values(trial.profile?.seconds ?? {}).reduce((sum, seconds) => sum + seconds, 0);
  const longest = Math.max(measured, trial.seconds) + SLACK_SECONDS;
  return { worker, start, seconds: Math.min(finished_at ? Date.parse(finished_at) / 1000 - start : Infinity, longest) };
}

/** Attempts of release 0.1.0 have only times of day. Their gaps are closed, and they are fitted into the time used. */
function placeUnclocked(spans, used) {
  const unclocked = spans.filter((span) => span.from === undefined).sort((a, b) => a.start - b.start);
  const room = spans.reduce((least, span) => Math.min(least, span.from ?? Infinity), used);
  let [end, gaps] = [0, 0];
  for (const span of unclocked) {
    gaps += Math.max(span.start - end, 0);
    end = Math.max(end, span.start + span.seconds);
    span.from = span.start - gaps;
  }
  const scale = Math.min(room / (end - gaps || 1), 1);
  for (const span of unclocked) [span.from, span.to] = [span.from * scale, (span.from + span.seconds) * scale];
}

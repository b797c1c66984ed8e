// How far a search has come, from its status alone.

import { duration } from "../lib/format.js";
import { meter } from "../lib/widgets.js";

const ENDINGS = {
  max_trials: "all trials used",
  max_minutes: "time used up",
  target: "target reached",
  exhausted: "nothing left to try",
  cancelled: "cancelled",
  failures: "too many failures",
  bad_input: "bad input",
};

export const isActive = (status) => status.state === "queued" || status.state === "running";
export const hasEnded = (status) => !isActive(status) && status.state !== "paused";

export const hasLimit = (status) => Boolean(status.max_trials || status.max_minutes);

/** A search with no limit has come no share of the way, so it has no meter until it is completed. */
export function progressMeter(status) {
  return (hasLimit(status) || status.state === "completed") && meter(progressOf(status), "Progress");
}

/** From 0 to 1: the share of whichever limit is nearer. */
export function progressOf(status) {
  if (status.state === "completed") return 1;
  return Math.min(
    Math.max(shareOfTrials(status), status.max_minutes ? status.seconds / 60 / status.max_minutes : 0),
    1,
  );
}

export function outlook(status) {
  if (hasEnded(status)) return ENDINGS[status.stop_reason] ?? status.state;
  if (!hasLimit(status)) return "no limit";
  const share = shareOfTrials(status);
  const byTrials = share * status.max_trials >= 1 ? (status.seconds * (1 - share)) / share : Infinity;
  const byTime = status.max_minutes ? Math.max(status.max_minutes * 60 - status.seconds, 0) : Infinity;
  if (byTime === 0 || share >= 1) return "finishing";
  if (byTrials < byTime) return `about ${duration(Math.ceil(byTrials))} left`;
  return byTime < Infinity ? `${duration(byTime)} left` : "time left not known yet";
}

function shareOfTrials({ max_trials, trial_count, trial_states: { queued = 0, running = 0, paused = 0 } }) {
  return max_trials ? (trial_count - queued - (running + paused) / 2) / max_trials : 0;
}

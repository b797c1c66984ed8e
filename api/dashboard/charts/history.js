// The best score against the time spent training.

import { spansOf, trainingClock } from "../search/clock.js";
import { NO_SCORES, dots, remark, scoreAxis, thinned, timeUnit } from "./traces.js";

export function historyFigure(search, colors) {
  if (!search.ranked.length) return NO_SCORES;
  const clock = trainingClock(search.trials);
  const unit = timeUnit(clock.total);
  const timeOf = (trial, epoch) => Number((clock.at(endOfEpoch(trial, epoch)) / unit.seconds).toPrecision(5));
  const shown = thinned(search.ranked, 500);
  const records = recordsOf(search, timeOf);
  const line = {
    name: "best so far",
    uid: "records",
    mode: "lines",
    line: { color: colors.best, width: 2, shape: "hv" },
    x: [...records.map((record) => record.time), clock.total / unit.seconds],
    y: [...records, records.at(-1)].map((record) => record.score),
    hoverinfo: "skip",
  };
  return {
    data: [line, ...dots(search, shown, (trial) => timeOf(trial, trial.best_epoch), colors)],
    layout: {
      xaxis: { title: `${unit.name} of training`, rangemode: "tozero", uirevision: unit.name },
      yaxis: scoreAxis(search),
      annotations: remark(shown.length, search.ranked.length),
    },
  };
}

/** Polling leaves out each epoch's time, so a trial's epochs are spread evenly over the time that it ran. */
function endOfEpoch(trial, epoch) {
  const spans = spansOf(trial);
  const begun =
    trial.progress && trial.progress.epoch > trial.curve.length ? trial.progress.step / trial.progress.steps : 0;
  let left = (spans.reduce((sum, span) => sum + span.end - span.start, 0) * epoch) / (trial.curve.length + begun);
  for (const { start, end } of spans) {
    if (left <= end - start) return start + left;
    left -= end - start;
  }
  return spans.at(-1)?.end ?? 0;
}

function recordsOf(search, timeOf) {
  const improving = (events) => {
    let best = -Infinity;
    return events.filter(({ score }) => search.sign * score > best && Number.isFinite((best = search.sign * score)));
  };
  const ownRecords = (trial) =>
    improving(trial.curve.map((score, index) => ({ score, epoch: index + 1 }))).map(({ score, epoch }) => ({
      score,
      time: timeOf(trial, epoch),
    }));
  return improving(search.ranked.flatMap(ownRecords).sort((a, b) => a.time - b.time));
}

// The best score against the time spent training.

import { spansOf } from "../search/clock.js";
import { NO_SCORES, dots, remark, scoreAxis, thinned, timeUnit } from "./traces.js";

export function historyFigure(search, colors) {
  if (!search.ranked.length) return NO_SCORES;
  const [spans, total] = [spansOf(search), search.status.seconds];
  const unit = timeUnit(total);
  const timeOf = (trial, epoch) => Number((endOfEpoch(trial, spans.get(trial), epoch) / unit.seconds).toPrecision(5));
  const shown = thinned(search.ranked, 500);
  const records = recordsOf(search, timeOf);
  const line = {
    name: "best so far",
    uid: "records",
    mode: "lines",
    line: { color: colors.best, width: 2, shape: "hv" },
    x: [...records.map((record) => record.time), total / unit.seconds],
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
function endOfEpoch(trial, spans, epoch) {
  const begun =
    trial.progress && trial.progress.epoch > trial.curve.length ? trial.progress.step / trial.progress.steps : 0;
  let left = (spans.reduce((sum, span) => sum + span.to - span.from, 0) * epoch) / (trial.curve.length + begun);
  for (const { from, to } of spans) {
    if (left <= to - from) return from + left;
    left -= to - from;
  }
  return spans.at(-1)?.to ?? 0;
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

// What each worker trained, and when.

import { duration, trialState } from "../lib/format.js";
import { spansOf } from "../search/clock.js";
import { BROKEN } from "../search/store.js";
import { clipped, remark, timeUnit } from "./traces.js";

const MOST_BARS = 600;

export function timelineFigure(search, colors) {
  const spans = [...spansOf(search)].flatMap(([trial, own]) =>
    own.map((span) => ({ ...span, end: span.start + span.to - span.from, trial })),
  );
  if (!spans.length) return "This appears when a worker starts a trial.";
  spans.sort((a, b) => a.start - b.start);
  const [shown, origin] = [spans.slice(-MOST_BARS), spans[0].start];
  const unit = timeUnit(shown.at(-1).end - origin);
  const workers = [...new Set(shown.map((span) => span.worker))].sort();
  const fills = {
    completed: colors.accent,
    "cut short": colors.faint,
    running: colors.running,
    broken: colors.bad,
    best: colors.best,
  };
  const bars = Object.entries(fills).map(([name, color]) => {
    const own = shown.filter(({ trial }) => kindOf(search, trial) === name);
    return {
      type: "bar",
      orientation: "h",
      name,
      width: 0.6,
      marker: { color, line: { color: colors.surface, width: shown.length > 200 ? 0 : 1 } },
      y: own.map((span) => workers.indexOf(span.worker)),
      base: own.map((span) => (span.start - origin) / unit.seconds),
      x: own.map((span) => (span.end - span.start) / unit.seconds),
      text: shown.length > 200 ? undefined : own.map((span) => span.trial.number),
      textposition: "inside",
      textangle: 0,
      insidetextanchor: "middle",
      customdata: own.map((span) => span.trial.number),
      hovertext: own.map(
        ({ trial, start, end }) => `Trial ${trial.number}, ${trialState(trial)}: ${duration(end - start)}`,
      ),
      hoverinfo: "text",
    };
  });
  return {
    data: bars,
    layout: {
      barmode: "overlay",
      showlegend: true,
      uniformtext: { mode: "hide", minsize: 10 },
      xaxis: { title: `${unit.name} since the first trial started`, uirevision: unit.name },
      yaxis: {
        tickvals: [...workers.keys()],
        ticktext: workers.map((worker) => `${clipped(worker.slice(-22), 22)} `),
        range: [workers.length - 0.5, -0.5],
        showgrid: false,
        fixedrange: true,
      },
      annotations: remark(shown.length, spans.length, "attempts"),
    },
  };
}

function kindOf(search, trial) {
  if (trial.state === "running") return "running";
  if (trial.number === search.status.best?.number) return "best";
  if (BROKEN.includes(trial.state)) return "broken";
  return trial.state === "completed" ? "completed" : "cut short";
}

// One trial.

import { chart } from "../charts/chart.js";
import { metricCurves } from "../charts/curves.js";
import { download, get, isReport, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { prose } from "../lib/messages.js";
import { refreshNow } from "../lib/shell.js";
import { ask, attempt, card, columns, empty, layerTable, notice, problemSlot, stack, table } from "../lib/widgets.js";
import { writeButton } from "../lib/writing.js";
import { secondsOf } from "./clock.js";
import { stateOf } from "./columns.js";
import { timeParts } from "./speed.js";

export function trialTab(search, { number }) {
  const [head, rest] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const plots = h("div", { class: "columns" });
  const [charts, problems] = [new Map(), problemSlot()];
  let detail;

  function showCurves(trial) {
    const { objective } = search.status;
    const epochs =
      detail?.epochs ?? trial.curve.map((score, index) => ({ epoch: index + 1, metrics: { [objective]: score } }));
    const names = [objective, ...epochs.flatMap((epoch) => Object.keys(epoch.metrics))].filter(
      (name) => name !== `${objective}_spread`,
    );
    for (const metric of new Set(names.map((name) => name.replace(/^val_/, "")))) {
      if (!charts.has(metric)) {
        charts.set(metric, chart(`${metric} by epoch`, { size: "medium" }));
        plots.append(card(format.sentenceCase(format.metric(metric)), null, charts.get(metric).node));
      }
      charts.get(metric).show((colors) => metricCurves(epochs, metric, colors));
    }
  }

  return {
    node: stack(head, problems, plots, rest),
    async load() {
      const trial = search.trial(number);
      if (!trial || detail?.revision >= trial.revision) return;
      const asked = get(`${search.path}/trials/${number}`);
      detail = await (isReport ? asked.catch(() => undefined) : asked);
    },
    update() {
      const trial = search.trial(number);
      if (!trial) return fill(head, empty("Not found", "This search has no such trial."));
      fill(head, heading(search, trial, detail?.has_model && modelButton(search, trial, problems)), remarks(trial));
      if (trial.curve.length) showCurves(trial);
      fill(
        rest,
        columns(card("Parameters", null, parameterTable(search, trial)), speedCard(trial)),
        detail
          ? detailCards(detail)
          : isReport && notice("info", "A report holds layers and logs only for the best trials."),
      );
    },
  };
}

export function parameterTable(search, trial) {
  const used = search.dimensions.filter((dimension) => dimension.isUsedBy(trial));
  if (!used.length) return h("p", { class: "note" }, "Nothing is searched: every value is fixed.");
  const name = { title: "Parameter", cell: (dimension) => dimension.name };
  return table([name, { title: "Value", cell: (dimension) => dimension.showInFull(dimension.valueOf(trial)) }], used);
}

/** It downloads the trial's model, as the kind of file that the search delivers. */
export function modelButton(search, { number }, problems, label = "↓ This trial's model") {
  const format = search.status.spec.search?.deploy?.format ?? "keras";
  const work = () => download(`${search.path}/trials/${number}/model`, `trial${number}.${format}`, { format });
  return !isReport && h("button", { onclick: attempt(problems, work), title: `Download trial ${number}` }, label);
}

function remarks({ error, profile, parent, inherited_epochs }) {
  const { engine, engine_reason, input_scaling, glance, warnings = [] } = profile ?? {};
  const line = (label, ...text) => h("p", null, h("b", null, `${label}: `), text);
  const training = [
    engine && line("Engine", h("code", null, engine), engine_reason && prose(` · ${engine_reason}`)),
    inherited_epochs && line("Parent", `trial ${parent}, whose values trained it up to epoch ${inherited_epochs}`),
    input_scaling && line("Input", prose(input_scaling)),
    glance && line("Glance", `${format.value(glance.score)} from one epoch on less data, which is not a score`),
  ].filter(Boolean);
  return [
    error && notice("bad", error),
    warnings.map((warning) => notice("warning", warning)),
    training.length > 0 && notice("plain", training),
  ];
}

function heading(search, trial, modelDownload) {
  const rank = search.rankOf(trial);
  const facts = [
    rank && `${format.metric(search.status.objective)} ${format.score(trial.score)} at epoch ${trial.best_epoch}`,
    rank && `rank ${format.count(rank)} of ${format.count(search.ranked.length)}`,
    `${trial.curve.length} of ${format.plural(trial.max_epochs, "epoch")} in ${format.duration(secondsOf(search, trial))}`,
    trial.parameter_count && `${format.count(trial.parameter_count)} weights`,
    trial.flops && `${format.compact(trial.flops)} FLOPs`,
  ];
  const question = {
    title: `Stop trial ${trial.number}?`,
    content: "It keeps its score, and the search goes on.",
    verb: "Stop the trial",
  };
  const stop = () => ask(question, () => post(`${search.path}/trials/${trial.number}/stop`).then(refreshNow));
  const neighbour = (other, label) =>
    other && h("a", { class: "button", href: search.link(`trials/${other.number}`) }, label);
  return h(
    "div",
    { class: "heading" },
    h(
      "div",
      null,
      h("div", { class: "row" }, h("h2", null, `Trial ${trial.number}`), stateOf(trial)),
      h("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    ),
    h(
      "div",
      { class: "row" },
      neighbour(search.ranked[rank - 2], "‹ Better"),
      neighbour(search.ranked[rank], "Worse ›"),
      modelDownload,
      !isReport && ["queued", "running", "paused"].includes(trial.state) && writeButton({ onclick: stop }, "Stop"),
    ),
  );
}

function speedCard(trial) {
  const { samples_per_second, batch_size, peak_memory_bytes, inference_ms, advice = [] } = trial.profile ?? {};
  const facts = [
    samples_per_second && `${format.compact(samples_per_second)} samples a second`,
    batch_size && `batches of ${batch_size}`,
    peak_memory_bytes && `${format.bytes(peak_memory_bytes)} of memory`,
    inference_ms && `${format.value(inference_ms)} ms a prediction`,
  ];
  const content = h(
    "div",
    { class: "stack tight" },
    timeParts([trial]),
    advice.map((text) => notice("info", text)),
  );
  return card("Where its time went", facts.filter(Boolean).join(" · "), content);
}

function detailCards({ layers, log }) {
  return [
    layers.length > 0 && card("Layers", null, layerTable(layers)),
    card("Log", !log && "The trial has printed nothing.", log && h("pre", { class: "bounded", tabindex: 0 }, log)),
  ];
}

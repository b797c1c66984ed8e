// One data set: its import, its classes, some samples, and what was skipped.

import { actions } from "../datasets/actions.js";
import { titleOf, traitsOf } from "../datasets/labels.js";
import { refusal } from "../datasets/question.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { amount, count, moment, plural, shape, span, task } from "../lib/format.js";
import { setTitle } from "../lib/shell.js";
import { badge, card, meter, notice, picture, problemSlot, stack, stat, table } from "../lib/widgets.js";

const MOST_CLASSES = 200;

export function datasetPage(id) {
  const [head, problems] = [h("div", { class: "heading" }), problemSlot()];
  const [facts, body] = [stack(), stack()];
  return {
    node: stack(head, problems, facts, body),
    async refresh() {
      const dataset = await get(`datasets/${id}`);
      if (head.isConnected) setTitle(dataset.name);
      fill(head, title(dataset), actions(dataset, problems));
      fill(facts, standing(dataset), summary(dataset, problems));
      if (dataset.state === "ready" && !body.hasChildNodes()) {
        const query = { each: dataset.task === "regression" ? 24 : 8 };
        const examples = await get(`datasets/${dataset.id}/samples`, query);
        const tags = dataset.task === "multilabel" && (await get(`datasets/${dataset.id}/tags`, query));
        const targets = dataset.task === "regression" && (await get(`datasets/${dataset.id}/targets`, query));
        const samples = targets ? targetsCard(dataset, examples[""], targets) : samplesCard(dataset, examples, tags);
        body.append(samples, ...(dataset.skipped_count ? [skippedCard(dataset)] : []));
      }
      return dataset.state === "importing" ? 500 : null;
    },
  };
}

function title(dataset) {
  const others = dataset.names.filter((name) => name !== dataset.name);
  const facts = [others.length && `also called ${others.join(", ")}`, moment(dataset.created_at), dataset.id];
  return h(
    "div",
    null,
    h("div", { class: "row" }, h("h1", null, titleOf(dataset)), badge(...stateOf(dataset))),
    h("p", { class: "note" }, [...facts, traitsOf(dataset)].filter(Boolean).join(" · ")),
  );
}

const stateOf = ({ state, faults }) => (faults.some((fault) => fault.choices.length) ? ["paused", "needs an answer"] : [state]);

function standing({ owner_id, name }) {
  const owner = h("a", { href: `#/datasets/${owner_id}` }, name);
  return owner_id && notice("info", "This is a view of ", owner, " that was made for a spec, and goes with it.");
}

function summary(dataset, problems) {
  if (dataset.state === "failed") return refusal(dataset, problems);
  if (dataset.state === "importing") {
    const note = dataset.total ? `${count(dataset.done)} of ${count(dataset.total)}` : "Looking through the files…";
    return card("Importing", note, meter(dataset.done / (dataset.total || 1), "Imported"));
  }
  const outputs = { classification: "Classes", multilabel: "Tags", regression: "Targets" }[dataset.task];
  const isResized = dataset.listed && !dataset.options.image_size && dataset.photo_side > dataset.shape[0];
  const figures = [
    stat("Samples", count(dataset.samples), dataset.kind, dataset.groups && `, in ${plural(dataset.groups, "group")}`),
    stat(outputs, count(dataset.class_count || dataset.outputs), task(dataset.task)),
    stat("Shape", shape(dataset.shape), isResized ? "as stored; a search picks its own size" : "as training sees a sample"),
    stat(
      "Skipped files",
      count(dataset.skipped_count),
      dataset.skipped_count ? "listed below" : "every file was usable",
    ),
  ];
  return [
    h("div", { class: "stats" }, figures),
    dataset.origin && notice("info", dataset.origin),
    dataset.warnings.map((warning) => notice("warning", warning)),
  ];
}

/** `indices` run from the lowest first target to the highest. */
function targetsCard(dataset, indices, targets) {
  const sample = (index) => {
    const values = targets[index].map(amount).join(", ");
    return h("figure", null, picture(dataset.id, index, `Sample ${index}: ${values}`), h("figcaption", null, values));
  };
  const range = span(targets[indices[0]][0], targets[indices.at(-1)][0], amount);
  const name = dataset.targets[0] ?? (targets[indices[0]].length > 1 ? "The first target" : "The target");
  return card("Samples", `${name} runs from ${range}.`, h("div", { class: "gallery" }, indices.map(sample)));
}

function samplesCard(dataset, examples, tags) {
  const sample = (index) => {
    const image = picture(dataset.id, index, tags ? `Sample ${index}: ${tags[index].join(", ")}` : `Sample ${index}`);
    return tags ? h("figure", null, image, h("figcaption", null, tags[index].join(", "))) : image;
  };
  const strip = (name) => h("div", { class: "strip" }, examples[name].map(sample));
  const classes = Object.entries(dataset.classes);
  const largest = classes.reduce((most, [, samples]) => Math.max(most, samples), 1);
  const tableColumns = [
    { title: tags ? "Tag" : "Class", cell: ([name]) => h("b", { class: "name" }, name) },
    { title: "Samples", cell: ([name, samples]) => [meter(samples / largest, name), count(samples)] },
    { title: dataset.kind === "audio" ? "As the model hears them" : "Examples", cell: ([name]) => strip(name) },
  ];
  const note = classes.length > MOST_CLASSES && `The first ${MOST_CLASSES} of ${count(classes.length)}.`;
  return card(tags ? "Tags" : "Classes", note, table(tableColumns, classes.slice(0, MOST_CLASSES)));
}

function skippedCard({ skipped, skipped_count }) {
  const tableColumns = [
    { title: "File", cell: (each) => each.path },
    { title: "Reason", cell: (each) => each.reason },
  ];
  const note =
    skipped.length < skipped_count && `The first ${count(skipped.length)} of ${plural(skipped_count, "file")}.`;
  return card("Skipped files", note, h("div", { class: "bounded" }, table(tableColumns, skipped)));
}

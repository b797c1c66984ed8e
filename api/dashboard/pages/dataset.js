// One data set: its import, its classes, some samples, and what was skipped.

import { go } from "../lib/address.js";
import { get, post, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, moment, plural, shape } from "../lib/format.js";
import { refreshNow, setTitle } from "../lib/shell.js";
import { ask, badge, card, field, meter, notice, picture, stack, stat, table } from "../lib/widgets.js";

const MOST_CLASSES = 200;
const OPTIONS = [
  ["image_size", "Image size", "One side, or height and width: 96 or 96 x 128"],
  ["manifest", "Manifest", "Its path in the upload, where there are several"],
  ["label_column", "Label column", "A heading of the manifest"],
  ["group_by", "Group by", "A column, such as the speaker. Each group stays on one side of the split."],
];

export function datasetPage(id) {
  const [head, body] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  return {
    node: stack(head, body),
    async refresh() {
      const dataset = await get(`datasets/${id}`);
      if (head.isConnected) setTitle(dataset.name);
      fill(head, heading(dataset), summary(dataset));
      if (dataset.state === "ready" && !body.hasChildNodes()) {
        const examples = await get(`datasets/${dataset.id}/samples`, { each: dataset.task === "regression" ? 24 : 8 });
        body.append(samplesCard(dataset, examples), ...(dataset.skipped_count ? [skippedCard(dataset)] : []));
      }
      return dataset.state === "importing" ? 500 : null;
    },
  };
}

function heading(dataset) {
  const question = {
    title: "Delete this data set?",
    content: "The server's copy is deleted for good.",
    verb: "Delete the data set",
    danger: true,
  };
  const title = h("div", { class: "row" }, h("h1", null, dataset.name), badge(dataset.state));
  return h(
    "div",
    { class: "heading" },
    h("div", null, title, h("p", { class: "note" }, `${moment(dataset.created_at)} · ${dataset.id}`)),
    h(
      "div",
      { class: "row" },
      h(
        "button",
        { onclick: () => ask(question, () => remove(`datasets/${dataset.id}`).then(() => go("/datasets"))) },
        "Delete",
      ),
      h("button", { onclick: () => importAgain(dataset) }, "Import with other options"),
      dataset.state === "ready" &&
        h("a", { class: "button primary", href: `#/new?dataset=stored:${dataset.id}` }, "Search on this data"),
    ),
  );
}

function summary(dataset) {
  if (dataset.state === "failed") return notice("bad", dataset.error);
  if (dataset.state === "importing") {
    const note = dataset.total ? `${count(dataset.done)} of ${count(dataset.total)}` : "Looking through the files…";
    return card("Importing", note, meter(dataset.done / (dataset.total || 1), "Imported"));
  }
  const figures = [
    stat("Samples", count(dataset.samples), dataset.kind),
    stat("Classes", count(Object.keys(dataset.classes).length || null), dataset.task),
    stat("Shape", shape(dataset.shape), "as training sees a sample"),
    stat(
      "Skipped files",
      count(dataset.skipped_count),
      dataset.skipped_count ? "listed below" : "every file was usable",
    ),
  ];
  return [h("div", { class: "stats" }, figures), dataset.warnings.map((warning) => notice("warning", warning))];
}

function samplesCard(dataset, examples) {
  const strip = (name) =>
    h(
      "div",
      { class: "strip" },
      examples[name].map((index) => picture(dataset.id, index, `Sample ${index}`)),
    );
  const classes = Object.entries(dataset.classes);
  if (!classes.length) return card("Samples", null, strip(""));
  const largest = classes.reduce((most, [, samples]) => Math.max(most, samples), 1);
  const tableColumns = [
    { title: "Class", cell: ([name]) => h("b", { class: "name" }, name) },
    { title: "Samples", cell: ([name, samples]) => [meter(samples / largest, name), count(samples)] },
    { title: dataset.kind === "audio" ? "As the model hears them" : "Examples", cell: ([name]) => strip(name) },
  ];
  const note = classes.length > MOST_CLASSES && `The first ${MOST_CLASSES} of ${count(classes.length)}.`;
  return card("Classes", note, table(tableColumns, classes.slice(0, MOST_CLASSES)));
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

function importAgain(dataset) {
  const input = (name) => h("input", { name, placeholder: [dataset.options[name] ?? "automatic"].flat().join(" x ") });
  const content = OPTIONS.map(([name, label, hint]) => field(label, input(name), hint));
  ask({ title: "Import with other options", content, verb: "Import" }, async (form) => {
    const options = Object.fromEntries([...form].filter(([, value]) => value.trim()));
    const sides = options.image_size?.match(/\d+/g)?.map(Number);
    if (sides) options.image_size = sides.length === 1 ? sides[0] : sides;
    const query = { source: `stored:${dataset.id}`, options: JSON.stringify(options), wait: false };
    go(`/datasets/${(await post("datasets", undefined, { query })).id}`);
    refreshNow();
  });
}

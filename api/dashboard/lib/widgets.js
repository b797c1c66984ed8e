// The parts that pages are made of.

import { loadPicture } from "./api.js";
import { fill, h } from "./dom.js";
import { compact, count, shape, words } from "./format.js";
import { errorText, prose } from "./messages.js";

export function card(title, note, ...content) {
  const head = h("header", null, h("h2", null, title), note && h("p", { class: "note" }, note));
  return h("section", { class: "card", "aria-label": title }, head, content);
}

export const stack = (...content) => h("div", { class: "stack" }, content);
export const columns = (...content) => h("div", { class: "columns" }, content);
export const badge = (state, label = words(state)) => h("span", { class: `badge ${state}` }, label);
export const field = (label, control, hint) =>
  h("label", { class: "field" }, label, control, hint && h("small", null, prose(hint)));

export function notice(kind, ...content) {
  const parts = content.flat().map((part) => (typeof part === "string" ? prose(part) : part));
  return h("div", { class: `notice ${kind}` }, parts);
}

/** Says what went wrong, and tells the shell, which asks for a token or waits for the server if that is the cause. */
export function failure(error, form) {
  dispatchEvent(new CustomEvent("requestfailed", { detail: error }));
  return notice(error.isOutage ? "bad outage" : "bad", errorText(error, form));
}

export function empty(title, advice, ...actions) {
  return h("div", { class: "empty" }, h("h2", null, title), h("p", null, advice), h("div", { class: "row" }, actions));
}

export function stat(label, figure, ...detail) {
  return h("div", { class: "stat" }, h("span", null, label), h("strong", null, figure), h("small", null, detail));
}

export function meter(share, label) {
  const filled = Math.round(Math.min(share, 1) * 100);
  const attributes = { class: "meter", role: "meter", "aria-label": label, "aria-valuenow": filled };
  return h("span", attributes, h("span", { style: { width: `${filled}%` } }));
}

/** Rows of `[label, share of the width, figure]`. */
export function bars(rows) {
  const row = ([label, share, figure]) => [
    h("span", null, label),
    meter(share, label),
    h("span", { class: "number" }, figure),
  ];
  return h("div", { class: "bars" }, rows.map(row));
}

/** A column is `{title, cell(item), numeric?, sorted?}`. */
export function table(tableColumns, items, rowClass = () => null) {
  const kind = (column) => column.numeric && "number";
  const heading = (column) => h("th", { scope: "col", class: kind(column), "aria-sort": column.sorted }, column.title);
  const cell = (column, item) => h("td", { class: kind(column) }, column.cell(item));
  const row = (item) =>
    h(
      "tr",
      { class: rowClass(item) },
      tableColumns.map((column) => cell(column, item)),
    );
  const head = h("thead", null, h("tr", null, tableColumns.map(heading)));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", null, head, h("tbody", null, items.map(row))));
}

export function layerTable(layers) {
  return table(
    [
      { title: "Layer", cell: (layer) => layer.name },
      { title: "Type", cell: (layer) => layer.type },
      { title: "Output", cell: (layer) => shape(layer.output_shape) },
      { title: "Weights", numeric: true, cell: (layer) => count(layer.parameter_count) },
      { title: "FLOPs", numeric: true, cell: (layer) => compact(layer.flops) },
    ],
    layers,
  );
}

const whenSeen = new WeakMap();
const pictureWatcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      pictureWatcher.unobserve(target);
      whenSeen.get(target)();
    }
  },
  { rootMargin: "400px" },
);

/** It loads when it comes into view, so it must be put in the page as it is, not through `fill`. */
export function picture(datasetId, index, description) {
  const image = h("img", { class: "sample", alt: description, title: description });

  function load() {
    image.classList.remove("missing");
    loadPicture(image, datasetId, index).catch((error) => {
      image.classList.add("missing");
      if (error.isOutage) addEventListener("serverback", load, { once: true });
    });
  }

  whenSeen.set(image, load);
  pictureWatcher.observe(image);
  return image;
}

/** Wraps an event handler: its button is busy while it runs, and what goes wrong is said in `problems`. */
export function attempt(problems, work) {
  return async (event) => {
    const button = event.submitter ?? event.currentTarget;
    event.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    fill(problems);
    try {
      await work(event);
    } catch (error) {
      fill(problems, failure(error, button.form));
    } finally {
      button.ariaBusy = null;
    }
  };
}

export const problemSlot = () => h("div", { role: "alert" });

/** Asks before `work(form)` is done, and stays open if that fails. Gives its result, or nothing after "Back". */
export function ask({ title, content, verb, danger = false }, work) {
  const problems = problemSlot();
  let result;
  const onsubmit = attempt(problems, async () => {
    result = await work(new FormData(form));
    dialog.close();
  });
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const buttons = h("div", { class: "row end" }, back, h("button", { class: danger ? "danger" : "primary" }, verb));
  const foot = h("footer", { class: "stack tight" }, problems, buttons);
  const form = h("form", { class: "stack", onsubmit }, h("h2", null, title), content, foot);
  const dialog = h("dialog", { "aria-label": title }, form);
  addEventListener("pagechange", () => dialog.close(), { once: true });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => (dialog.remove(), resolve(result))));
}

// The fields for `search.deploy` in the form for a new search.

import { h } from "../lib/dom.js";
import { field } from "../lib/widgets.js";

const FILES = [
  ["Keras", { format: "keras" }],
  ["ONNX", { format: "onnx" }],
  ["ONNX, 8-bit integers", { format: "onnx", integer: true }],
  ["LiteRT", { format: "tflite" }],
  ["LiteRT, 8-bit integers", { format: "tflite", integer: true }],
];

/** `value()` is the spec's section, or undefined while nothing is asked for. */
export function deviceFields() {
  const limit = (name) => h("input", { name, type: "number", min: 0.001, step: "any", placeholder: "no limit" });
  const [megabytes, milliseconds] = [limit("max_megabytes"), limit("max_milliseconds")];
  const file = h(
    "select",
    { name: "format" },
    FILES.map(([title]) => h("option", null, title)),
  );
  const fields = h(
    "div",
    { class: "fields" },
    field("File", file),
    field("Most megabytes", megabytes),
    field("Most milliseconds", milliseconds, "For one sample, on one thread of a worker."),
  );
  const value = () => {
    if (!file.selectedIndex && !megabytes.value && !milliseconds.value) return undefined;
    const [max_megabytes, max_milliseconds] = [megabytes, milliseconds].map((each) => Number(each.value) || undefined);
    return { ...FILES[file.selectedIndex][1], max_megabytes, max_milliseconds };
  };
  return { node: h("details", null, h("summary", null, "For a device"), fields), value };
}

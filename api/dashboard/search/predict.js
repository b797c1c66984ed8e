// Uses a search's model: its answer for a file, and its download in each format.

import { eventLanes } from "../charts/events.js";
import { access } from "../lib/access.js";
import { download, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dropzone, picker } from "../lib/dropzone.js";
import { amount, percent, plural } from "../lib/format.js";
import { attempt, bars, card, failure, notice, problemSlot } from "../lib/widgets.js";
import { whyButton } from "./why.js";

const FORMATS = { keras: "Keras", onnx: "ONNX", tflite: "LiteRT" };
const MOST_FILES = 8;
const MOST_CLASSES = 5;

export function predictionCard(search) {
  const answers = h("div", { class: "stack padded", role: "status" });
  const timeline = h("input", { type: "checkbox" });

  async function take(found) {
    const entries = await found;
    const slots = entries.slice(0, MOST_FILES).map(({ path }) => h("p", { class: "note" }, `Asking about ${path}…`));
    const more = `The first ${MOST_FILES} of ${plural(entries.length, "file")}. For more, use cnntune predict.`;
    answers.replaceChildren(...slots, ...(entries.length > MOST_FILES ? [notice("info", more)] : []));
    for (const [index, slot] of slots.entries()) {
      const { file } = entries[index];
      const query = { name: file.name, timeline: timeline.checked };
      const asked = slot.parentNode && upload(`${search.path}/predict`, query, file);
      const explained = (answer) => answerOf(answer, whyButton(file.name, `${search.path}/explain`, { name: file.name }, file));
      slot.replaceWith(await asked?.then(query.timeline ? eventLanes : explained, failure));
    }
  }

  const zone = dropzone(take, h("p", null, "Drop a file here"), h("div", null, picker("Choose a file", {}, take)));
  zone.classList.add("compact");
  const note = "The first answer takes a few seconds, while the model loads.";
  const choice = h("label", { class: "row", hidden: true }, timeline, "A long recording: show its events over time");
  return {
    node: card("Try the model", note, h("div", { class: "stack tight" }, zone, choice), answers),
    offerTimeline: (isOffered) => (choice.hidden = !isOffered),
  };
}

function answerOf({ path, label, labels, probabilities, values, thresholds = {}, windows }, why) {
  const likeliest = Object.entries(probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  const shown = likeliest.slice(0, Math.max(MOST_CLASSES, labels?.length ?? 0));
  // With a threshold, the answer need not be the likelier class.
  const described = (name) => (Object.hasOwn(thresholds, name) ? `${name}, from ${percent(thresholds[name])}` : name);
  return h(
    "div",
    { class: "stack tight" },
    h("p", null, `${path}: `, h("b", null, values?.map(amount).join(", ") ?? (label || "no tag"))),
    !values && bars(shown.map(([name, share]) => [described(name), share, percent(share)])),
    windows && h("p", { class: "note" }, `The answer covers all of the file, in ${plural(windows, "window")}.`),
    why,
  );
}

export function downloadCard(search) {
  const [problems, working] = [problemSlot(), h("p", { class: "note", role: "status" })];
  const int8 = h("input", { type: "checkbox" });
  const button = (format) => {
    const work = async () => {
      const small = int8.checked && format !== "keras";
      fill(working, format !== "keras" && "Converting the model, and checking it against Keras…");
      const name = `best${small ? "-int8" : ""}.${format}`;
      await download(`${search.path}/model`, name, { format, int8: small }).finally(() => fill(working));
    };
    return h("button", { onclick: attempt(problems, work) }, `↓ ${FORMATS[format]}`);
  };
  const samples = () => download(`${search.path}/samples.csv`, "samples.csv");
  const converts = access.model_formats.length > 0;
  const buttons = h("div", { class: "row" });
  const note = converts ? "The first conversion can take a minute." : "ONNX and LiteRT need the server's export extra.";
  const content = [
    buttons,
    converts && h("label", { class: "row" }, int8, "8-bit weights, for ONNX and LiteRT"),
    h("div", { class: "row" }, h("button", { onclick: attempt(problems, samples) }, "↓ Each sample's side")),
  ];
  return {
    node: card("Download the model", note, h("div", { class: "stack tight" }, content, working, problems)),
    /** A worker writes the file of `search.deploy`, so that needs no extra on the server. */
    offer: (deploy) => fill(buttons, [...new Set([deploy?.format ?? "keras", "keras", ...access.model_formats])].map(button)),
  };
}

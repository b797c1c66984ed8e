// A spec as text, checked by the server as it is typed, with each error beside its line.

import { isReadOnly } from "../lib/access.js";
import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { compact, percent, plural, shape, span, value } from "../lib/format.js";
import { prose } from "../lib/messages.js";
import { attempt, card, failure, layerTable, notice, problemSlot, stack, table } from "../lib/widgets.js";
import { ONLY_READS, writeButton } from "../lib/writing.js";

const TYPING_PAUSE_MS = 600;
const AFTER_OUTAGE_MS = 3000;
const waiting = () => h("p", { class: "note" }, "Checking…");

export function specEditor(text, { start, keep }) {
  const area = h("textarea", { "aria-label": "Spec", spellcheck: "false", autocapitalize: "off" }, text);
  const [lines, verdict] = [
    h("div", { class: "lines", "aria-hidden": "true" }),
    h("div", { class: "stack tight", role: "status" }),
  ];
  const [problems, space, layers] = [problemSlot(), stack(), stack()];
  let faults = [];
  let timer;
  let checking = false;

  function drawLines() {
    const row = (content, index) => {
      const fault = faults.find((each) => each.line === index + 1);
      return h(
        "div",
        { class: fault && "faulty" },
        h("span", null, content),
        fault && h("em", null, prose(fault.message)),
      );
    };
    fill(lines, area.value.split("\n").map(row));
  }

  function markFaults(found) {
    faults = found;
    area.ariaInvalid = String(faults.length > 0);
    drawLines();
    return faults.map((fault) => faultNotice(fault, area));
  }

  async function check() {
    if (isReadOnly()) return fill(verdict, notice("info", `${ONLY_READS} It cannot check a spec, or start a search.`));
    if (checking) return;
    checking = true;
    const checked = area.value;
    const { report, found = [], error } = await judge(checked);
    checking = false;
    if (checked !== area.value) return check();
    fill(problems);
    fill(verdict, markFaults(found), report && approval(report), error && failure(error));
    fill(space, report?.space.parameters.length > 0 && spaceCard(report.space));
    fill(layers, report?.layers.length > 0 && card("A model of median size", null, layerTable(report.layers)));
    if (error?.isOutage) checkAfter(AFTER_OUTAGE_MS);
  }

  function checkAfter(milliseconds) {
    clearTimeout(timer);
    timer = setTimeout(() => area.isConnected && check(), milliseconds);
  }

  /** A refusal takes the place of the check's findings, which are the same ones. */
  async function startOrShowFaults() {
    const text = area.value;
    try {
      await start(text);
    } catch (error) {
      if (!isAboutTheSpec(error)) throw error;
      fill(problems, h("div", { class: "stack tight" }, markFaults(await located(error.faults, text))));
      fill(verdict);
    }
  }

  area.oninput = () => {
    keep(area.value);
    faults = [];
    fill(problems);
    fill(verdict, waiting());
    drawLines();
    checkAfter(TYPING_PAUSE_MS);
  };
  area.onkeydown = keepIndent;
  drawLines();
  fill(verdict, waiting());
  check();

  const submit = writeButton({ class: "primary", onclick: attempt(problems, startOrShowFaults) }, "Start the search");
  const editor = h("div", { class: "editor" }, lines, area);
  const checkCard = card("Check", null, h("div", { class: "stack tight" }, verdict, problems, h("div", null, submit)));
  const specCard = card("Spec", "YAML or JSON. It is checked as you type.", editor);
  return stack(h("div", { class: "columns uneven" }, specCard, stack(checkCard, space)), layers);
}

const isAboutTheSpec = (error) => [400, 413, 422].includes(error.status);

/** Gives the server's `report`, or the faults that it `found`, or the `error` that kept it from looking. */
async function judge(text) {
  try {
    return { report: await post("searches/check", text) };
  } catch (error) {
    return isAboutTheSpec(error) ? { found: await located(error.faults, text) } : { error };
  }
}

/** Each fault with its line, from the top down. */
async function located(faults, text) {
  const lines = await post("spec/lines", { text }).catch(() => ({}));
  const placed = faults.map((fault) => ({ ...fault, line: lineOf(fault.field, lines) }));
  return placed.sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
}

/** A place that the text lacks, such as a missing key, is shown at the nearest place above it. */
function lineOf(place, lines) {
  const stated = place.match(/^line (\d+)/);
  if (stated) return Number(stated[1]);
  const holds = (known) => known && (place === known || place.startsWith(`${known}.`) || place.startsWith(`${known}[`));
  const [nearest] = Object.keys(lines)
    .filter(holds)
    .sort((a, b) => b.length - a.length);
  return nearest && lines[nearest];
}

function faultNotice({ field, message, line }, area) {
  const select = () => {
    const rows = area.value.split("\n");
    const from = rows.slice(0, line - 1).reduce((sum, row) => sum + row.length + 1, 0);
    area.setSelectionRange(from, from + (rows[line - 1]?.length ?? 0));
    area.focus();
  };
  const place = field && !field.startsWith("line ") && [h("code", null, field), " "];
  return notice("bad", line && [h("button", { class: "link", onclick: select }, `Line ${line}`), " "], place, message);
}

function keepIndent(event) {
  if (event.key !== "Enter" || event.isComposing) return;
  const line = event.target.value.slice(0, event.target.selectionStart).split("\n").at(-1);
  // Unlike setting the value, this can be undone.
  if (document.execCommand("insertText", false, `\n${line.match(/^ */)[0]}`)) event.preventDefault();
}

function approval({ shape: sample, classes, parameter_count: weights, usable_share, warnings, data, input_scaling }) {
  const outputs = data.task === "multilabel" ? ["tag"] : ["class", "classes"];
  const facts = [
    `The spec is valid. Input ${shape(sample)}, ${classes.length ? plural(classes.length, ...outputs) : "regression"}.`,
    weights && ` Models have ${span(weights.smallest, weights.largest, compact)} weights.`,
    usable_share !== null && usable_share < 1 && ` About ${percent(usable_share)} of the space is usable.`,
  ];
  const remarks = [data.origin, input_scaling].filter(Boolean).map((text) => notice("plain", text));
  return [notice("good", facts), remarks, [...new Set(warnings)].map((warning) => notice("warning", warning))];
}

function spaceCard(space) {
  const range = ({ values, min, max, step, log }) =>
    values?.map(value).join(", ") ??
    `${span(min, max, value)}${step ? `, step ${value(step)}` : ""}${log ? ", log" : ""}`;
  const tableColumns = [
    { title: "Parameter", cell: (parameter) => parameter.name },
    { title: "Values", cell: range },
  ];
  return card("What is searched", null, table(tableColumns, space.parameters));
}

// The labels that are probably wrong, as pictures to confirm, relabel or drop.

import { download, get, isReport, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { attempt, card, empty, notice, picture, problemSlot, stack } from "../lib/widgets.js";
import { writeButton } from "../lib/writing.js";
import { evaluationOf } from "./evaluation.js";
import { goOn } from "./go-on.js";

const PAGE_SIZE = 24;
/** By search: what the user has decided and not yet saved, by path. It outlasts a look at another tab. */
const unsaved = new Map();

export function labelsTab(search) {
  const body = stack();
  let shown;
  return {
    node: body,
    async load() {
      const scores = JSON.stringify(evaluationOf(search.status));
      if (scores === shown) return;
      const evaluation = evaluationOf(search.status) && evaluationOf(await get(search.path, { detail: "sparse" }));
      body.replaceChildren(evaluation?.suspects?.length ? suspectsCard(search, evaluation) : nothing(evaluation));
      shown = scores;
    },
    update() {},
  };
}

const nothing = (evaluation) =>
  empty("No doubtful labels", evaluation ? "The model doubts none." : "They are ranked when the search ends.");

function suspectsCard(search, { suspects, confusion_cells }) {
  if (!unsaved.has(search.id)) unsaved.set(search.id, new Map());
  const decisions = unsaved.get(search.id);
  const [gallery, problems, saved] = [h("div", { class: "gallery suspects" }), problemSlot(), h("div", { role: "status" })];
  const tally = h("span", { class: "note" });
  // Tags and numbers are typed. One of several classes is picked.
  const classes = confusion_cells.length ? search.status.classes : null;

  function update() {
    fill(tally, decisions.size > 0 && `${plural(decisions.size, "decision")} to save`);
    more.hidden = isReport || gallery.childElementCount >= suspects.length;
  }

  function showMore() {
    const next = suspects.slice(gallery.childElementCount, gallery.childElementCount + PAGE_SIZE);
    gallery.append(...next.map((suspect) => suspectFigure(search, suspect, classes, decisions, update)));
    update();
  }

  async function save() {
    if (!decisions.size) throw new Error("Confirm, relabel or drop a sample first.");
    const dataset = await post(`${search.path}/corrections`, { corrections: [...decisions.values()] });
    decisions.clear();
    update();
    fill(saved, savedNotice(search, dataset, problems));
  }

  const more = h("button", { onclick: showMore }, "Show more");
  const table = () => download(`${search.path}/suspects.csv`, "suspects.csv");
  const buttons = !isReport && [
    writeButton({ class: "primary", onclick: attempt(problems, save) }, "Save as a new data set"),
    h("button", { onclick: attempt(problems, table) }, "↓ Suspects"),
  ];
  showMore();
  const note = `${count(suspects.length)} from all splits, the most doubtful first. Your own files are never changed.`;
  return card("Doubtful labels", note, gallery, h("div", { class: "row padded" }, more, buttons, tally), problems, saved);
}

function savedNotice(search, dataset, problems) {
  const table = () => download(`${search.path}/corrections.csv`, "corrections.csv");
  return h(
    "div",
    { class: "stack tight" },
    notice("good", "Saved as ", h("a", { href: `#/datasets/${dataset.id}` }, dataset.name), ". Going on from this search uses the corrections, on any data."),
    h(
      "div",
      { class: "row" },
      writeButton({ onclick: attempt(problems, () => goOn(search, dataset.id)) }, "Go on with it"),
      h("button", { onclick: attempt(problems, table) }, "↓ Corrections"),
    ),
  );
}

function suspectFigure(search, { sample, path, label, suggested, side }, classes, decisions, update) {
  const wanted = decisions.get(path)?.corrected ?? suggested;
  const choice = classes
    ? h("select", null, classes.map((name) => h("option", { value: name, selected: name === wanted }, name)))
    : h("input", { value: wanted });
  choice.ariaLabel = `New label of ${path}`;

  function decide(action) {
    if (action) decisions.set(path, { path, label, action, corrected: action === "relabel" ? choice.value : null });
    else decisions.delete(path);
    mark();
    update();
  }

  const actions = ["confirm", "relabel", "drop"].map((action) => {
    const onclick = () => decide(decisions.get(path)?.action === action ? null : action);
    return [action, writeButton({ onclick }, action[0].toUpperCase() + action.slice(1))];
  });
  const mark = () => actions.forEach(([action, button]) => (button.ariaPressed = decisions.get(path)?.action === action));
  choice.onchange = () => decide("relabel");
  mark();
  const caption = h(
    "figcaption",
    null,
    h("b", null, label || "no tag"),
    h("small", null, `looks like ${suggested || "no tag"} · ${side}`),
    h("code", null, path),
  );
  const controls = !isReport && [choice, h("div", { class: "segments" }, actions.map(([, button]) => button))];
  return h("figure", { "aria-label": path }, picture(search.status.dataset_id, sample, path), caption, controls);
}

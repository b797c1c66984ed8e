// A new search: from a data set and a budget, or from a spec.

import { titleOf, traitsOf } from "../datasets/labels.js";
import { loadAccess } from "../lib/access.js";
import { go, option, setOption } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { drafts, forgetDraft, keepDraft } from "../lib/drafts.js";
import { ago, plural, shape } from "../lib/format.js";
import { setTitle } from "../lib/shell.js";
import { attempt, card, field, notice, problemSlot, stack } from "../lib/widgets.js";
import { writeButton } from "../lib/writing.js";
import { deviceFields } from "./device-fields.js";
import { specEditor } from "./spec-editor.js";

const DIGITS = "builtin:digits";
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function newSearchPage() {
  setTitle("New search");
  const body = h("div", { class: "stack" });
  const draftId = option("draft") || randomKey().slice(0, 10);
  // One key for each spec, so that trying again after a lost answer does not start a second search.
  const keys = new Map();

  /** Only what the user has written is a draft. A spec as the server gave it can be had again. */
  function edit(text, { isDraft = false } = {}) {
    function keep(written) {
      if (written === text && !isDraft) return forgetDraft(draftId);
      keepDraft(draftId, written);
      if (!option("draft")) setOption("draft", draftId);
    }

    body.replaceChildren(specEditor(text, { start, keep }));
  }

  async function start(spec) {
    const text = JSON.stringify(spec);
    if (!keys.has(text)) keys.set(text, randomKey());
    const headers = { "Idempotency-Key": keys.get(text) };
    const search = await post("searches", spec, { headers, query: { detail: "brief" } });
    forgetDraft(draftId);
    go(`/searches/${search.id}`);
  }

  async function open() {
    const [draft, cloned] = [drafts().find((each) => each.id === draftId), option("clone")];
    if (draft) return edit(draft.text, { isDraft: true });
    if (cloned) {
      return edit(await get(`searches/${encodeURIComponent(cloned)}/spec.yaml`, { best: Boolean(option("best")) }));
    }
    const form = quickForm(await choices(), start, edit);
    body.append(form, ...(drafts().length ? [draftsCard()] : []));
  }

  // After a failure the shell asks for a refresh, to learn whether the server is there and takes the token.
  return {
    node: stack(h("h1", null, "New search"), body),
    refresh: () => (body.hasChildNodes() ? loadAccess() : open()),
  };
}

/** The data sets to choose from, with the one that the link names even if it is old, or a view. */
async function choices() {
  const { items } = await get("datasets", { limit: 1000, classes: false });
  const [, id] = option("dataset").match(/^stored:(.+)/) ?? [];
  if (id && !items.some((each) => each.id === id)) {
    const missing = (error) => (error.status === 404 ? null : Promise.reject(error));
    items.unshift(await get(`datasets/${encodeURIComponent(id)}`).catch(missing));
  }
  return items.filter((each) => each?.state === "ready");
}

function quickForm(datasets, start, edit) {
  const problems = problemSlot();
  const linked = option("dataset");
  const isGone = linked && linked !== DIGITS && !datasets.some((each) => `stored:${each.id}` === linked);
  const choice = (value, label) => h("option", { value, selected: value === linked }, label);
  const facts = (each) => `${plural(each.samples, "sample")}, ${shape(each.shape)} · ${traitsOf(each)}`;
  const gone = isGone && notice("warning", "The data set in this link is deleted, or not imported. Choose another.");
  const dataset = h(
    "select",
    { name: "source", required: true, onchange: () => (setOption("dataset", dataset.value), gone && gone.remove()) },
    isGone && h("option", { value: "" }, "Choose a data set"),
    datasets.map((each) => choice(`stored:${each.id}`, `${titleOf(each)} (${facts(each)})`)),
    choice(DIGITS, "Handwritten digits (built in)"),
  );
  const minutes = h("input", { name: "max_minutes", type: "number", min: 0.01, step: "any", value: 5, required: true });
  const trials = h("input", { name: "max_trials", type: "number", min: 1, step: 1, placeholder: "no limit" });
  const name = h("input", { name: "name", maxlength: 200, placeholder: "the data set's" });
  const device = deviceFields();
  const spec = () => ({
    name: name.value.trim() || undefined,
    dataset: dataset.value,
    search: {
      max_minutes: Number(minutes.value),
      max_trials: Number(trials.value) || undefined,
      deploy: device.value(),
    },
  });
  const editSpec = async () => dataset.form.reportValidity() && edit(await post("spec/complete", spec()));
  return h(
    "form",
    { class: "card stack medium", onsubmit: attempt(problems, () => start(spec())) },
    h("p", { class: "note" }, "Pick the data and a budget. The networks to try are chosen from the data."),
    gone,
    field("Data set", dataset),
    h("a", { href: "#/datasets" }, "Upload another"),
    h("div", { class: "fields" }, field("Minutes", minutes), field("Most trials", trials), field("Name", name)),
    device.node,
    problems,
    h(
      "div",
      { class: "row" },
      writeButton({ class: "primary" }, "Start the search"),
      writeButton({ type: "button", onclick: attempt(problems, editSpec) }, "Edit the spec first"),
    ),
  );
}

function draftsCard() {
  const row = ({ id, text, at }) => {
    const link = h("a", { class: "name", href: `#/new?draft=${id}` }, text.match(/^name: (.+)/m)?.[1] ?? "A spec");
    const discard = h("button", { class: "quiet", onclick: () => (forgetDraft(id), node.remove()) }, "Discard");
    const node = h("div", { class: "row" }, link, h("small", null, ago(at)), discard);
    return node;
  };
  const node = card("Specs you have not started", "Kept in this browser.", drafts().map(row));
  node.classList.add("medium");
  return node;
}

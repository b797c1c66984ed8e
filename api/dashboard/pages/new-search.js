// A new search: from a data set and a budget, or from a spec.

import { go, option, setOption } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, shape } from "../lib/format.js";
import { setTitle } from "../lib/shell.js";
import { attempt, field, problemSlot, stack } from "../lib/widgets.js";
import { specEditor } from "./spec-editor.js";

export function newSearchPage() {
  setTitle("New search");
  const body = h("div");
  const edit = (text) => body.replaceChildren(specEditor(text, start));
  // One key for each spec, so that trying again after a lost answer does not start a second search.
  const keys = new Map();

  async function start(spec) {
    const text = JSON.stringify(spec);
    if (!keys.has(text)) keys.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const search = await post("searches", spec, { headers: { "Idempotency-Key": keys.get(text) } });
    go(`/searches/${search.id}`);
  }

  return {
    node: stack(h("h1", null, "New search"), body),
    async refresh() {
      if (body.hasChildNodes()) return;
      const cloned = option("clone");
      if (cloned)
        edit(await get(`searches/${encodeURIComponent(cloned)}/spec.yaml`, { best: Boolean(option("best")) }));
      else body.append(quickForm((await get("datasets", { limit: 1000 })).items, start, edit));
    },
  };
}

function quickForm(datasets, start, edit) {
  const problems = problemSlot();
  const choice = (value, label) => h("option", { value, selected: value === option("dataset") }, label);
  const stored = (each) =>
    choice(`stored:${each.id}`, `${each.name} (${plural(each.samples, "sample")}, ${shape(each.shape)})`);
  const dataset = h(
    "select",
    { onchange: () => setOption("dataset", dataset.value) },
    datasets.filter((each) => each.state === "ready").map(stored),
    choice("builtin:digits", "Handwritten digits (built in)"),
  );
  const minutes = h("input", { type: "number", min: 0.01, step: "any", value: 5, required: true });
  const trials = h("input", { type: "number", min: 1, step: 1, placeholder: "no limit" });
  const name = h("input", { maxlength: 200, placeholder: "the data set's" });
  const spec = () => ({
    name: name.value.trim() || undefined,
    dataset: dataset.value,
    search: { max_minutes: Number(minutes.value), max_trials: Number(trials.value) || undefined },
  });
  const editSpec = async () => edit(await post("spec/complete", spec()));
  return h(
    "form",
    { class: "card stack medium", onsubmit: attempt(problems, () => start(spec())) },
    h("p", { class: "note" }, "Pick the data and a budget. The networks to try are chosen from the data."),
    field("Data set", dataset),
    h("a", { href: "#/datasets" }, "Upload another"),
    h("div", { class: "fields" }, field("Minutes", minutes), field("Most trials", trials), field("Name", name)),
    problems,
    h(
      "div",
      { class: "row" },
      h("button", { class: "primary" }, "Start the search"),
      h("button", { type: "button", onclick: attempt(problems, editSpec) }, "Edit the spec first"),
    ),
  );
}

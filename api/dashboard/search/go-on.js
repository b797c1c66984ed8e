// Starts a search that continues this one.

import { titleOf } from "../datasets/labels.js";
import { go } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { ask, field } from "../lib/widgets.js";

/** The stored data sets to choose among, the newest first. */
export async function datasetOptions(selectedId) {
  const { items } = await get("datasets", { limit: 1000, classes: false });
  const option = (each) =>
    h("option", { value: each.id, selected: each.id === selectedId }, `${titleOf(each)} (${plural(each.samples, "sample")})`);
  return items.filter((each) => each.state === "ready").map(option);
}

export async function goOn(search, datasetId) {
  const own = h("option", { value: search.status.dataset_id }, "The same data");
  const content = [
    field(
      "Data set",
      h("select", { name: "dataset" }, own, await datasetOptions(datasetId)),
      "To add samples, upload the old ones together with the new.",
    ),
    field("Minutes", h("input", { name: "minutes", type: "number", min: 0.01, step: "any", value: 1, required: true })),
    h("p", { class: "note" }, "Old samples keep their sides and their saved corrections, and the winner is trained on."),
  ];
  const next = await ask({ title: "Go on from this search", content, verb: "Start the search" }, (form) => {
    const options = { continue_from: search.id, max_minutes: Number(form.get("minutes")) };
    return post("searches", { dataset: `stored:${form.get("dataset")}`, search: options }, { query: { detail: "brief" } });
  });
  if (next) go(`/searches/${next.id}`);
}

// What a user does to a data set.

import { go } from "../lib/address.js";
import { get, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refreshNow } from "../lib/shell.js";
import { ask, attempt } from "../lib/widgets.js";
import { writeButton, writeLink } from "../lib/writing.js";
import { askForName, nameField } from "./naming.js";
import { optionsForm } from "./options.js";

export function actions(dataset, problems) {
  const button = (label, work) => writeButton({ onclick: attempt(problems, () => work(dataset)) }, label);
  const isRefused = dataset.state === "failed" && !dataset.samples;
  const search = writeLink(`#/new?dataset=stored:${dataset.id}`, "Search on this data", "primary");
  return h(
    "div",
    { class: "row" },
    button("Delete", askToDelete),
    !isRefused && button(dataset.listed ? "Rename" : "Keep as a data set", rename),
    button("Import with other options", importAgain),
    dataset.state === "ready" && search,
  );
}

function askToDelete({ id, name, names }) {
  const called = (names.length ? names : [name]).map((each) => `“${each}”`).join(", also called ");
  const content = `The server's copy of ${called} is deleted for good, with its views. Other data sets from the same upload stay.`;
  const question = { title: "Delete this data set?", content, verb: "Delete the data set", danger: true };
  ask(question, () => remove(`datasets/${id}`).then(() => go("/datasets")));
}

function rename({ id, name }) {
  const work = (naming) => post(`datasets/${id}`, naming, { method: "PATCH" }).then(refreshNow);
  askForName({ title: "Rename this data set", verb: "Save the name", name, ownId: id }, work);
}

async function importAgain(dataset) {
  const options = optionsForm(await get("spec/import-options.json"), dataset.options);
  const naming = nameField(dataset.state === "failed" ? dataset.name : await freeName(dataset.name));
  ask({ title: "Import with other options", content: [naming.node, options.node], verb: "Import" }, async () => {
    const given = JSON.stringify(options.read());
    const query = { ...(await naming.read()), source: `stored:${dataset.id}`, options: given, wait: false };
    go(`/datasets/${(await post("datasets", undefined, { query })).id}`);
    refreshNow();
  });
}

async function freeName(name) {
  const { items } = await get("datasets", { limit: 1000, classes: false });
  const [taken, stem] = [new Set(items.flatMap((each) => each.names)), name.replace(/ \(\d+\)$/, "")];
  let number = 2;
  while (taken.has(`${stem} (${number})`)) number += 1;
  return `${stem} (${number})`;
}

// An import that was refused: why, and a button for each answer if that is a question.

import { go } from "../lib/address.js";
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refreshNow } from "../lib/shell.js";
import { attempt, card, notice } from "../lib/widgets.js";
import { writeButton } from "../lib/writing.js";
import { askForName, holderOf } from "./naming.js";

export function refusal(dataset, problems) {
  const question = dataset.faults.find((fault) => fault.choices.length);
  if (!question) return notice("bad", dataset.faults.map((fault) => fault.message).join("\n"));
  const answer = ({ label, detail, options }) =>
    h(
      "div",
      { class: "row" },
      writeButton({ onclick: attempt(problems, () => importWith(dataset, options)) }, label),
      detail && h("span", { class: "note" }, detail),
    );
  return card("A question about your data", question.message, h("div", { class: "stack tight" }, question.choices.map(answer)));
}

async function importWith({ id, name }, options) {
  const asked = { title: "Name this data set", verb: "Import", name };
  const naming = (await holderOf(name)) ? await askForName(asked) : { name, replace: false };
  if (!naming) return;
  const query = { ...naming, source: `stored:${id}`, options: JSON.stringify(options), wait: false };
  go(`/datasets/${(await post("datasets", undefined, { query })).id}`);
  refreshNow();
}

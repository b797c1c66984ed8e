// Asks for a data set's name. One that is taken moves only if the user says so.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment, plural } from "../lib/format.js";
import { ask, field, notice } from "../lib/widgets.js";

/** The data set that has this name, if any. */
export async function holderOf(name) {
  const { items } = await get("datasets", { name, classes: false });
  return items[0];
}

/** A part of a form. `read()` gives `{name, replace}`, or throws while the user has not settled a clash. */
export function nameField(name, ownId) {
  const input = h("input", { value: name, required: true, maxlength: 200, oninput: forgetClash });
  const replace = h("input", { type: "checkbox" });
  const clash = h("div");
  const choice = h("label", { class: "row", hidden: true }, replace, "Move the name to this data set");

  function forgetClash() {
    [choice.hidden, replace.checked] = [true, false];
    fill(clash);
  }

  async function isTaken() {
    const wanted = input.value.trim();
    const holder = wanted && (await holderOf(wanted));
    if (!holder || holder.id === ownId || wanted !== input.value.trim()) return false;
    const facts = `${plural(holder.samples, "sample")}, added ${moment(holder.created_at)}`;
    fill(clash, notice("warning", `Another data set is called “${wanted}” (${facts}). It stays stored either way.`));
    choice.hidden = false;
    return true;
  }

  isTaken().catch(() => {});
  return {
    node: h("div", { class: "stack tight" }, field("Name", input), clash, choice),
    async read() {
      if (!input.value.trim()) throw new Error("Give it a name.");
      if ((await isTaken()) && !replace.checked) throw new Error("Choose another name, or move this one.");
      return { name: input.value.trim(), replace: replace.checked };
    },
  };
}

/** Gives what `work({name, replace})` gives, or nothing if the user backs out. */
export function askForName({ title, verb, name, ownId }, work = (naming) => naming) {
  const naming = nameField(name, ownId);
  return ask({ title, verb, content: naming.node }, async () => work(await naming.read()));
}

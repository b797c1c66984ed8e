// Controls that change something. For a token that may only read they are disabled, and say why.

import { isReadOnly } from "./access.js";
import { h } from "./dom.js";

export const ONLY_READS = "Your token may only read.";

export function writeButton(attributes, label) {
  const refusal = isReadOnly() ? { disabled: true, title: ONLY_READS } : {};
  return h("button", { ...attributes, ...refusal }, label);
}

/** A link that looks like a button, to a page whose only use is to change something. */
export function writeLink(href, label, kind = "") {
  if (isReadOnly()) return writeButton({ class: kind }, label);
  return h("a", { class: `button ${kind}`, href }, label);
}

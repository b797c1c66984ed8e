// The server's sentences and errors, as a page shows them.

import { h } from "./dom.js";
import { sentenceCase } from "./format.js";

// A name in quotes is the user's own text, so a backtick in it marks nothing.
const QUOTED_OR_CODE = /((?<!\w)'[^'\n]*'(?!\w)|“[^”\n]*”|`[^`\n]+`)/;

/** Messages put code between backticks, for a terminal. Here it becomes a <code> element, which holds only text. */
export function prose(text) {
  return text.split(QUOTED_OR_CODE).map((part, index) => {
    const isCode = index % 2 === 1 && part.startsWith("`");
    return isCode ? h("code", null, part.slice(1, -1)) : part;
  });
}

/** An error's faults, a line each. A place such as `search.max_trials` is called what `form` calls its field. */
export function errorText(error, form) {
  if (!error.faults) return error.message;
  const line = ({ field, message }) => (field ? `${labelOf(field, form)}: ${message}` : message);
  return error.faults.map(line).join("\n");
}

function labelOf(place, form) {
  const path = place.replace(/^(dataset|options|search)\./, "").replace(/\[\d+\]$/, "");
  const label = form?.elements.namedItem(path)?.labels?.[0];
  return label?.firstChild.textContent ?? sentenceCase(path);
}

// A button that shows where the evidence for the model's answer lies.

import { isReport, showAnswer } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { attempt, problemSlot } from "../lib/widgets.js";

/** `path`, `query` and `body` make the request. A map takes the model about 75 answers, so it is drawn on demand. */
export function whyButton(name, path, query, body) {
  if (isReport) return null;
  const problems = problemSlot();
  const onclick = attempt(problems, async () => {
    const description = `The evidence in ${name}`;
    const map = h("img", { class: "sample evidence", alt: description, title: "Red marks the evidence." });
    await showAnswer(map, path, query, body);
    button.replaceWith(map);
  });
  const button = h("button", { class: "quiet", onclick }, "Show why");
  return h("div", null, button, problems);
}

import { get, isReport } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { card } from "../lib/widgets.js";
import { writeLink } from "../lib/writing.js";

export function specTab(search) {
  const [text, links] = [h("pre", { tabindex: 0 }), h("div", { class: "row padded" })];
  const link = (query, label) => writeLink(`#/new?clone=${search.id}${query}`, label);
  return {
    node: card("Spec", "As it was submitted, with the seed, the budget and any template filled in.", text, links),
    async load() {
      text.textContent ||= await get(`${search.path}/spec.yaml`);
    },
    update() {
      if (isReport) return;
      fill(
        links,
        link("", "Edit as a new search"),
        search.status.best && link("&best=1", "Start from the winner's values"),
      );
    },
  };
}

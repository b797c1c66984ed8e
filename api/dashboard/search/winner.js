// The best trial, and how it did on the test split.

import { get, isReport } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural, score } from "../lib/format.js";
import { card, columns, empty, notice, stack, table } from "../lib/widgets.js";
import { hasEnded } from "./budget.js";
import { trialLink } from "./columns.js";
import { evaluationCards } from "./evaluation.js";
import { downloadCard, predictionCard } from "./predict.js";
import { parameterTable } from "./trial.js";

export function winnerTab(search) {
  const [use, evaluation, summary] = [h("div"), stack(), h("div")];
  const remarks = h("div", { class: "stack tight" });
  if (!isReport) use.append(columns(predictionCard(search), downloadCard(search)));
  use.hidden = true;
  let shown;
  return {
    node: stack(remarks, use, evaluation, summary),
    // Polls bring only the scores. The rest is fetched once for each winner.
    async load() {
      const scores = JSON.stringify(search.status.test);
      if (scores === shown) return;
      const status = search.status.test && (await get(search.path, { detail: "sparse" }));
      evaluation.replaceChildren(...(status?.test ? evaluationCards(search, status) : []));
      shown = scores;
    },
    update() {
      const { best, test, delivery } = search.status;
      const made = delivery?.summary?.length > 0 && notice("plain", delivery.summary.join(" "));
      fill(
        remarks,
        made,
        test?.warnings?.map((warning) => notice("warning", warning)),
      );
      use.hidden = isReport || !best;
      fill(summary, best ? summaryCards(search) : empty("No winner", "No trial has a score."));
    },
  };
}

function summaryCards(search) {
  const { best, test } = search.status;
  const metricColumns = [
    { title: "Metric", cell: ([name]) => name },
    { title: "Value", numeric: true, cell: ([, value]) => score(value) },
  ];
  const later = hasEnded(search.status)
    ? "The winner was not scored on a test split: there is none, or the search did not get that far."
    : "The test scores and the worst mistakes appear when the search ends.";
  return columns(
    card(`Trial ${best.number}`, trialLink(search, best, "Its layers, curves and log"), parameterTable(search, best)),
    test
      ? card("On the test split", plural(test.samples, "sample"), table(metricColumns, Object.entries(test.metrics)))
      : card("On the test split", later),
  );
}

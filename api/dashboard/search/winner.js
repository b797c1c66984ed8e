// The delivered model: the verdict on it, and how it did on samples that it has not learned from.

import { get, isReport } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { metric, plural, score } from "../lib/format.js";
import { card, columns, empty, notice, stack, table } from "../lib/widgets.js";
import { hasEnded } from "./budget.js";
import { trialLink } from "./columns.js";
import { evaluationCards, evaluationOf } from "./evaluation.js";
import { downloadCard, predictionCard } from "./predict.js";
import { parameterTable } from "./trial.js";

export function winnerTab(search) {
  const [use, evaluation, summary] = [h("div"), stack(), h("div")];
  const remarks = h("div", { class: "stack tight" });
  const prediction = isReport ? null : predictionCard(search);
  const downloads = isReport ? null : downloadCard(search);
  if (prediction) use.append(columns(prediction.node, downloads.node));
  use.hidden = true;
  let shown;
  return {
    node: stack(remarks, use, evaluation, summary),
    // Polls bring only the scores. The rest is fetched once for each winner.
    async load() {
      const scores = JSON.stringify(evaluationOf(search.status));
      if (scores === shown) return;
      const status = evaluationOf(search.status) && (await get(search.path, { detail: "sparse" }));
      evaluation.replaceChildren(...(status && evaluationOf(status) ? evaluationCards(search, status) : []));
      shown = scores;
    },
    update() {
      const { best, delivery } = search.status;
      const { verdict = [], warnings = [] } = evaluationOf(search.status) ?? {};
      const plain = verdict.filter(({ tone }) => tone === "plain").map(({ text }) => text);
      const facts = [...plain, ...(delivery?.summary ?? [])].map((text) => h("li", null, text));
      fill(
        remarks,
        verdict.filter(({ tone }) => tone !== "plain").map(({ tone, text }) => notice(tone, text)),
        facts.length > 0 && card("Verdict", null, h("ul", { class: "verdict" }, facts)),
        warnings.map((warning) => notice("warning", warning)),
      );
      use.hidden = isReport || !best;
      downloads?.offer(search.status.spec.search?.deploy);
      prediction?.offerTimeline(search.status.input?.has_timeline);
      fill(summary, best ? summaryCards(search) : empty("No winner", "No trial has a score."));
    },
  };
}

function summaryCards(search) {
  const { best, objective } = search.status;
  const evaluation = evaluationOf(search.status);
  const metricColumns = [
    { title: "Metric", cell: ([name]) => metric(name) },
    { title: "Value", numeric: true, cell: ([, value]) => score(value) },
  ];
  const later = hasEnded(search.status)
    ? "The winner was not scored on a test split: there is none, or the search did not get that far."
    : "The test scores and the worst mistakes appear when the search ends.";
  const spread = search.trials.find((trial) => trial.number === best.number)?.spread;
  const varies = `${metric(objective)} ${score(best.score)} ± ${score(spread)} over its folds and repeats. `;
  const note = [Number.isFinite(spread) && varies, trialLink(search, best, "Its layers, curves and log")];
  const metrics = evaluation && table(metricColumns, Object.entries(evaluation.metrics));
  return columns(
    card(`Trial ${best.number}`, note, parameterTable(search, best)),
    card(`On the ${evaluation?.split ?? "test"} split`, evaluation ? plural(evaluation.samples, "sample") : later, metrics),
  );
}

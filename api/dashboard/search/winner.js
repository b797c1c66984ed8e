// The best trial, and how it did on the test split.

import { chart } from "../charts/chart.js";
import { confusionFigure } from "../charts/confusion.js";
import { fill, h } from "../lib/dom.js";
import { count, percent, plural, score } from "../lib/format.js";
import { card, columns, empty, picture, stack, table } from "../lib/widgets.js";
import { hasEnded } from "./budget.js";
import { trialLink } from "./columns.js";
import { parameterTable } from "./trial.js";

const MOST_MISTAKES = 24;

export function winnerTab(search) {
  const [evaluation, summary] = [h("div", { class: "stack" }), h("div")];
  let shown;
  return {
    node: stack(evaluation, summary),
    update() {
      const { best, test } = search.status;
      if (JSON.stringify(test) !== shown) evaluation.replaceChildren(...(test ? evaluationCards(search.status) : []));
      shown = JSON.stringify(test);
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
    : "The confusion matrix and the worst mistakes appear when the search ends.";
  return columns(
    card(`Trial ${best.number}`, trialLink(search, best, "Its layers, curves and log"), parameterTable(search, best)),
    test
      ? card("On the test split", plural(test.samples, "sample"), table(metricColumns, Object.entries(test.metrics)))
      : card("On the test split", later),
  );
}

function evaluationCards({ test, classes, dataset_id }) {
  if (!test.confusion_matrix.length) return [];
  const matrix = chart("Confusion matrix", { size: "tall" });
  matrix.show((colors) => confusionFigure(test.confusion_matrix, classes, colors));
  const measure = (title, key) => ({ title, numeric: true, cell: (each) => each[key].toFixed(3) });
  const classColumns = [
    { title: "Class", cell: (each) => each.name },
    measure("Precision", "precision"),
    measure("Recall", "recall"),
    measure("F1", "f1"),
    { title: "Samples", numeric: true, cell: (each) => count(each.samples) },
  ];
  const byClass = h(
    "div",
    { class: "bounded" },
    table(
      classColumns,
      test.classes.toSorted((a, b) => a.f1 - b.f1),
    ),
  );
  const mistakes = test.mistakes.slice(0, MOST_MISTAKES).map((each) => mistakeFigure(dataset_id, each));
  const note = mistakes.length ? "Where the model was surest, and wrong. Look for wrong labels here." : "It made none.";
  return [
    columns(
      card("Confusion matrix", "On the test split.", matrix.node),
      card("Classes", "The weakest first.", byClass),
    ),
    card("Worst mistakes", note, h("div", { class: "gallery" }, mistakes)),
  ];
}

function mistakeFigure(datasetId, { sample, label, predicted, confidence }) {
  const caption = h(
    "figcaption",
    null,
    h("b", null, label),
    h("small", null, `taken for ${predicted}`),
    h("small", null, `${percent(confidence)} sure`),
  );
  return h("figure", null, picture(datasetId, sample, `Sample ${sample}`), caption);
}

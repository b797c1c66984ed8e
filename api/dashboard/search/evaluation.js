// How the delivered model did on each class or target, and where it was wrong.

import { chart } from "../charts/chart.js";
import { confusionFigure, mostConfused } from "../charts/confusion.js";
import { predictionsFigure } from "../charts/predictions.js";
import { thresholdFigure } from "../charts/thresholds.js";
import { download, isReport } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, percent, plural, score } from "../lib/format.js";
import { attempt, card, columns, picture, problemSlot, table } from "../lib/widgets.js";
import { whyButton } from "./why.js";

const MOST_MISTAKES = 24;
const MOST_ROWS = 100;
const MOST_CURVES = 8;

/** That on the test split or, where there is none, on the validation samples. */
export const evaluationOf = ({ test, validation }) => test ?? validation;

/** `status` holds the whole evaluation. */
export function evaluationCards(search, status) {
  const [test, { classes, dataset_id }] = [evaluationOf(status), status];
  if (test.targets?.length) return [targetsCard(test), scatterCards(test), mistakesCard(search, test.mistakes, dataset_id)];
  if (!test.classes.length) return [];
  const areTags = !test.confusion_cells.length;
  const drawn = mostConfused(test.confusion_cells, classes.length);
  return [
    columns(!areTags && matrixCard(test.confusion_cells, drawn, classes), classesCard(test.classes, areTags)),
    drawn.length < classes.length && !areTags && pairsCard(test, classes),
    test.curves?.length > 0 && curveCards(test),
    mistakesCard(search, test.mistakes, dataset_id),
  ].filter(Boolean);
}

export function targetsCard({ targets }) {
  const tableColumns = [
    { title: "Target", cell: (each) => h("span", { class: "label", title: each.name }, each.name) },
    { title: "R²", numeric: true, cell: (each) => each.r2.toFixed(3) },
    { title: "Mean error", numeric: true, cell: (each) => score(each.mae) },
    { title: "When guessing the mean", numeric: true, cell: (each) => score(each.guess_mae) },
  ];
  const rows = h("div", { class: "bounded" }, table(tableColumns, targets.slice(0, MOST_ROWS)));
  return card("Targets", "An R² of 1 is perfect, and one of 0 is no better than guessing.", rows);
}

function scatterCards({ scatters }) {
  const scatterCard = ({ name, points }) => {
    const title = `Predicted against true: ${name}`;
    const plot = chart(title);
    plot.show((colors) => predictionsFigure(points, colors));
    return card(title, "A perfect model lies on the line.", plot.node);
  };
  return columns(scatters.map(scatterCard));
}

function matrixCard(cells, drawn, classes) {
  const matrix = chart("Confusion matrix", { size: "tall" });
  matrix.show((colors) => confusionFigure(cells, drawn, classes, colors));
  const part = `The ${drawn.length} most confused of ${count(classes.length)} classes.`;
  return card("Confusion matrix", drawn.length < classes.length ? part : null, matrix.node);
}

export function classesCard(reports, areTags) {
  const [one, many] = areTags ? ["Tag", "Tags"] : ["Class", "Classes"];
  const measure = (title, key) => ({ title, numeric: true, cell: (each) => each[key]?.toFixed(3) ?? "–" });
  const tableColumns = [
    { title: one, cell: (each) => h("span", { class: "label", title: each.name }, each.name) },
    areTags && measure("Average precision", "average_precision"),
    reports.some((each) => Number.isFinite(each.threshold)) && measure("Threshold", "threshold"),
    measure("Precision", "precision"),
    measure("Recall", "recall"),
    measure("F1", "f1"),
    { title: "Samples", numeric: true, cell: (each) => count(each.samples) },
  ].filter(Boolean);
  // A class with no test sample is not weak: it is unmeasured.
  const strength = (each) => (each.samples ? (areTags ? each.average_precision : each.f1) : 2);
  const ranked = reports.toSorted((a, b) => strength(a) - strength(b));
  const rows = h("div", { class: "bounded" });
  const finder = h("input", { type: "search", placeholder: `Find a ${one.toLowerCase()}`, oninput: draw });
  finder.ariaLabel = finder.placeholder;

  function draw() {
    const found = ranked.filter((each) => each.name.toLowerCase().includes(finder.value.trim().toLowerCase()));
    const rest =
      found.length > MOST_ROWS && h("p", { class: "note padded" }, `${count(found.length - MOST_ROWS)} more.`);
    fill(rows, table(tableColumns, found.slice(0, MOST_ROWS)), rest);
  }

  draw();
  return card(many, "The weakest first.", reports.length > 20 && finder, rows);
}

function curveCards({ curves, classes, samples, confusion_cells }) {
  const f1 = new Map(classes.map((each) => [each.name, each.f1]));
  const drawn = curves.toSorted((a, b) => f1.get(a.name) - f1.get(b.name)).slice(0, MOST_CURVES);
  // Of many classes the likeliest is chosen, which is no point on these curves.
  const hasThresholds = classes.length === 2 || !confusion_cells.length;
  const points = new Map(hasThresholds ? classes.map((each) => [each.name, operatingPoint(each, samples)]) : []);
  const note = [
    curves.length > MOST_CURVES && `The ${MOST_CURVES} weakest. `,
    hasThresholds && "A dot marks the threshold that the model uses.",
  ];
  const curveCard = (title, kind) => {
    const plot = chart(title);
    plot.show((colors) => thresholdFigure(drawn, points, kind, colors));
    return card(title, note, plot.node);
  };
  return columns(curveCard("ROC curve", "roc"), curveCard("Precision against recall", "precision_recall"));
}

function operatingPoint({ threshold, recall, precision, samples }, total) {
  const falsePositives = precision ? (recall * samples) / precision - recall * samples : 0;
  return {
    threshold: threshold ?? 0.5,
    roc: [falsePositives / (total - samples || 1), recall],
    precision_recall: [recall, precision],
  };
}

function pairsCard(test, classes) {
  const wrong = test.confusion_cells.filter(([truth, guess]) => truth !== guess).sort((a, b) => b[2] - a[2]);
  const tableColumns = [
    { title: "True class", cell: ([truth]) => classes[truth] },
    { title: "Taken for", cell: ([, guess]) => classes[guess] },
    { title: "Samples", numeric: true, cell: ([truth, , times]) => `${times} of ${test.classes[truth].samples}` },
  ];
  const rows = h("div", { class: "bounded" }, table(tableColumns, wrong.slice(0, MOST_ROWS)));
  return wrong.length > 0 && card("Commonest confusions", `${plural(wrong.length, "pair")} in all.`, rows);
}

function mistakesCard(search, mistakes, datasetId) {
  if (!mistakes.length) return card("Worst mistakes", "It made none.");
  const problems = problemSlot();
  const onclick = attempt(problems, () => download(`${search.path}/mistakes.csv`, "mistakes.csv"));
  const figures = mistakes.slice(0, MOST_MISTAKES).map((each) => mistakeFigure(search, datasetId, each));
  return card(
    "Worst mistakes",
    `${Number.isFinite(mistakes[0].confidence) ? "Where the model was surest, and wrong" : "The largest errors"}. Look for wrong labels here.`,
    h("div", { class: "gallery" }, figures),
    !isReport && h("div", { class: "row padded" }, h("button", { onclick }, "↓ Mistakes"), problems),
  );
}

function mistakeFigure(search, datasetId, { sample, source, label, predicted, confidence }) {
  const caption = h(
    "figcaption",
    null,
    h("b", null, label || "no tag"),
    h("small", null, `taken for ${predicted || "no tag"}`),
    Number.isFinite(confidence) && h("small", null, `${percent(confidence)} sure`),
    source && h("code", null, source),
  );
  const why = whyButton(source ?? `sample ${sample}`, `${search.path}/samples/${sample}/explanation`);
  return h("figure", null, picture(datasetId, sample, `Sample ${sample}`), caption, why);
}

// What to do with a finished search: score it on other data, compare it, and find what to label next.

import { chart } from "../charts/chart.js";
import { get, isReport, post, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dropzone, picker } from "../lib/dropzone.js";
import { amount, count, metric, moment, plural, score } from "../lib/format.js";
import { tar } from "../lib/tar.js";
import { attempt, card, columns, failure, field, notice, problemSlot, stack, table } from "../lib/widgets.js";
import { writeButton } from "../lib/writing.js";
import { classesCard, evaluationOf, targetsCard } from "./evaluation.js";
import { datasetOptions } from "./go-on.js";

const MOST_ROWS = 100;
const LEAST_SURE = 20;

export function nextStepsTab(search) {
  const [findings, tools] = [stack(), stack()];
  let shown;
  return {
    node: stack(findings, tools),
    async load() {
      if (!isReport && search.status.best && !tools.hasChildNodes()) {
        const results = stack();
        const form = await scoringCard(search, results);
        tools.replaceChildren(columns(form, leastSureCard(search)), results);
      }
      const scores = JSON.stringify(evaluationOf(search.status));
      if (scores === shown) return;
      const evaluation = evaluationOf(search.status) && evaluationOf(await get(search.path, { detail: "sparse" }));
      const cards = [
        evaluation?.comparison && comparisonCard("Against the earlier search", evaluation.comparison),
        evaluation?.learning_curve && curveCard(evaluation.learning_curve),
      ].filter(Boolean);
      findings.replaceChildren(evaluation ? columns(cards) : notice("info", "More appears here when the search ends."));
      shown = scores;
    },
    update() {},
  };
}

function curveCard({ metric: name, samples, scores, is_rising }) {
  const plot = chart("Score against training samples");
  plot.show((colors) => ({
    data: [{ mode: "lines+markers", x: samples, y: scores, line: { color: colors.series[0] } }],
    layout: { xaxis: { title: "training samples", rangemode: "tozero" }, yaxis: { title: metric(`val_${name}`) } },
  }));
  const answer = is_rising ? "Probably: the score is still rising." : "Perhaps little: its rise is within chance.";
  return card("Would more labels help?", `${answer} This is for a linear head on frozen features.`, plot.node);
}

function comparisonCard(title, { metric: name, samples, interval, is_better, differing, differences, ...scores }) {
  const outcome = { true: "This model is better", false: "This model is worse", null: "That is within chance" }[is_better];
  const summary =
    `On the same ${plural(samples, "sample")}, ${metric(name)} is ${score(scores.score)} here and ` +
    `${score(scores.other_score)} there. ${outcome}: the difference lies between ${interval.map(score).join(" and ")}.`;
  const tableColumns = [
    { title: "Sample", cell: (each) => h("code", null, each.source) },
    { title: "Label", cell: (each) => each.label },
    { title: "This model", cell: (each) => each.answer },
    { title: "The other", cell: (each) => each.other_answer },
  ];
  const rows = differing > 0 && h("div", { class: "bounded" }, table(tableColumns, differences.slice(0, MOST_ROWS)));
  return card(title, `They differ on ${plural(differing, "sample")}.`, h("p", null, summary), rows);
}

async function scoringCard(search, results) {
  const problems = problemSlot();
  const [datasets, { items }] = await Promise.all([datasetOptions(), get("searches", { detail: "brief" })]);
  const others = items.filter((each) => each.best && each.id !== search.id);
  const dataset = h("select", { required: true }, datasets);
  const against = h(
    "select",
    null,
    h("option", { value: "" }, "No other model"),
    others.map((each) => h("option", { value: each.id }, `${each.name}, ${moment(each.created_at)}`)),
  );
  const onsubmit = attempt(problems, async () => {
    const query = { dataset: dataset.value, ...(against.value && { against: against.value }) };
    results.replaceChildren(...assessmentCards(await post(`${search.path}/evaluate`, undefined, { query })));
  });
  const button = h("div", { class: "row" }, writeButton({ class: "primary" }, "Score"));
  const form = h("form", { class: "stack tight", onsubmit }, field("Labelled data", dataset), field("Against", against), button, problems);
  return card("Score on other data", "On all of a stored data set. It can take minutes.", form);
}

function assessmentCards(assessment) {
  const { samples, interval, trained_on, unseen, comparison, classes, confusion_cells } = assessment;
  const lines = [
    `${metric(assessment.metric)}: ${score(assessment.score)} on ${plural(samples, "sample")}, with a 95% interval of ${interval.map(score).join(" to ")}.`,
    trained_on && `It was trained on ${count(trained_on.samples)} of them, which score ${score(trained_on.score)}.`,
    trained_on && unseen && `The ${count(unseen.samples)} that it has never seen score ${score(unseen.score)}. Go by those.`,
  ].filter(Boolean);
  const warnings = assessment.warnings.map((text) => notice("warning", text));
  return [
    card("Score", null, h("div", { class: "stack tight" }, lines.map((text) => h("p", null, text)), warnings)),
    comparison && comparisonCard("Against the other model", comparison),
    classes.length ? classesCard(classes, !confusion_cells.length) : targetsCard(assessment),
  ].filter(Boolean);
}

function leastSureCard(search) {
  const answers = h("div", { role: "status" });
  const tableColumns = [
    { title: "File", cell: (each) => h("code", null, each.path) },
    { title: "Answer", cell: (each) => each.values?.map(amount).join(", ") ?? (each.label || "no tag") },
    { title: "Doubt", numeric: true, cell: (each) => score(each.doubt) },
  ];

  async function take(found) {
    const entries = await found;
    fill(answers, h("p", { class: "note" }, `Asking about ${plural(entries.length, "file")}…`));
    const asked = upload(`${search.path}/least-sure`, { count: LEAST_SURE }, tar(entries));
    answers.replaceChildren(await asked.then((items) => table(tableColumns, items), failure));
  }

  const zone = dropzone(take, h("p", null, "Drop unlabelled files here"), h("div", null, picker("Choose files", { multiple: true }, take)));
  zone.classList.add("compact");
  return card("What to label next", `The ${LEAST_SURE} files that the model is least sure of.`, zone, answers);
}

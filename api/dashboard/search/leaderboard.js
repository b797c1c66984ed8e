// The table of trials. Its sorting, filter, page and ticks are kept in the address.

import { option, setOption } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { table } from "../lib/widgets.js";
import { ownColumns, parameterColumns } from "./columns.js";
import { parseFilter } from "./filter.js";

const PAGE_SIZE = 25;
const TIES = "≈ cannot be told from the best on this validation data.";
const collator = new Intl.Collator("en", { numeric: true });

export function leaderboard(search, redraw) {
  const choose = (name, value) => {
    setOption(name, value);
    turnTo(0);
  };
  const turnTo = (wanted) => {
    setOption("page", wanted && wanted + 1);
    redraw();
  };
  const filter = h("input", {
    type: "search",
    "aria-label": "Filter the trials",
    placeholder: "Filter: completed score>0.9 weights<50k",
    value: option("filter"),
    oninput: () => choose("filter", filter.value),
  });
  const [tools, rows] = [h("div", { class: "row" }), h("div")];

  function show(trials) {
    const columns = [...ownColumns(search), ...parameterColumns(search)];
    const { matches, unknown } = parseFilter(option("filter"), columns);
    const order = orderOf(search, columns);
    const found = trials.filter(matches).sort(order.compare);
    const wanted = (Number.parseInt(option("page")) || 1) - 1;
    const page = Math.max(Math.min(wanted, Math.ceil(found.length / PAGE_SIZE) - 1), 0);
    const headed = columns.map((column) => sortable(column, order, choose));
    const visible = found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    const rowClass = (trial) => trial.number === search.status.best?.number && "best";
    fill(tools, comparison(search, redraw), pager(page, found.length, turnTo));
    fill(
      rows,
      table([tickColumn(search, redraw), ...headed], visible, rowClass),
      !found.length && h("p", { class: "note padded" }, whyEmpty(search, unknown)),
      visible.some((trial) => search.ties(trial)) && h("p", { class: "note padded" }, TIES),
    );
  }

  return { node: h("div", { class: "leaderboard" }, h("div", { class: "row spread" }, filter, tools), rows), show };
}

function whyEmpty(search, unknown) {
  if (unknown) return `No column is named “${unknown}”.`;
  return search.trials.length ? "No trial matches. Loosen the filter." : "No trial has started.";
}

/** Trials without a value come last in both directions, and equal ones go by rank. */
function orderOf(search, columns) {
  const wanted = option("sort");
  const chosen = columns.find((column) => column.key === wanted.replace(/^-/, ""));
  const column = chosen ?? columns.find((each) => each.key === "score");
  const descending = chosen ? wanted.startsWith("-") : search.status.maximize;
  const byRank = (a, b) => (search.rankOf(a) ?? Infinity) - (search.rankOf(b) ?? Infinity) || a.number - b.number;

  function compare(a, b) {
    if (!chosen) return byRank(a, b);
    const [x, y] = [column.of(a) ?? null, column.of(b) ?? null];
    if (x === null || y === null) return (x === null) - (y === null) || byRank(a, b);
    const difference = typeof x === "number" && typeof y === "number" ? x - y : collator.compare(x, y);
    return (descending ? -difference : difference) || byRank(a, b);
  }

  return { column, descending, compare };
}

function sortable(column, order, choose) {
  const current = column === order.column;
  const onclick = () => choose("sort", current && !order.descending ? `-${column.key}` : column.key);
  const label = column.title.split(/(?<=\.)/).map((part) => h("span", null, part));
  return {
    ...column,
    title: h("button", { onclick }, label),
    sorted: current && (order.descending ? "descending" : "ascending"),
  };
}

function tickColumn(search, redraw) {
  const { picked } = search;
  const tick = (trial) => {
    const checked = picked.includes(trial);
    const onchange = () => {
      search.picked = checked ? picked.filter((each) => each !== trial) : [...picked, trial];
      redraw();
    };
    return h("input", { type: "checkbox", checked, onchange, "aria-label": `Select trial ${trial.number}` });
  };
  return { title: h("span", { class: "unseen" }, "Selected"), cell: tick };
}

function comparison(search, redraw) {
  const clear = () => {
    search.picked = [];
    redraw();
  };
  return h(
    "span",
    { class: "row", hidden: !search.picked.length },
    h("a", { class: "button", href: search.link("compare") }, `Compare ${plural(search.picked.length, "trial")}`),
    h("button", { class: "quiet", onclick: clear }, "Clear"),
  );
}

function pager(page, total, turnTo) {
  if (total <= PAGE_SIZE) return h("span", { class: "note" }, plural(total, "trial"));
  const last = Math.min((page + 1) * PAGE_SIZE, total);
  return [
    h("span", { class: "note" }, `${count(page * PAGE_SIZE + 1)}–${count(last)} of ${count(total)}`),
    h("button", { "aria-label": "Previous page", disabled: page === 0, onclick: () => turnTo(page - 1) }, "‹"),
    h("button", { "aria-label": "Next page", disabled: last === total, onclick: () => turnTo(page + 1) }, "›"),
  ];
}

// The leaderboard's filter: words to find, and comparisons such as `score>0.9` or `weights<50k`.

import { value } from "../lib/format.js";

const COMPARISON = /^(.+?)(<=|>=|!=|<|>|=)(.*)$/;
const FACTORS = { k: 1e3, m: 1e6, g: 1e9 };
const TESTS = {
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
  "!=": (a, b) => a !== b,
};

/** Gives `{matches(trial), unknown}`, where `unknown` is a name that no column has. */
export function parseFilter(text, columns) {
  const terms = text
    .toLowerCase()
    .replace(/\s*([<>!]=|[<>=])\s*/g, "$1")
    .split(/\s+/)
    .filter(Boolean);
  const tests = [];
  for (const term of terms) {
    const [, name, operator, operand] = term.match(COMPARISON) ?? [];
    const column = name && columnNamed(name, columns);
    if (name && !column) return { matches: () => false, unknown: name };
    if (!name) tests.push((trial) => columns.some((each) => textOf(each.of(trial)).includes(term)));
    else if (operand) tests.push((trial) => compare(column.of(trial), operator, operand));
  }
  return { matches: (trial) => tests.every((test) => test(trial)) };
}

function columnNamed(name, columns) {
  const exact = columns.find((column) => column.key === name || column.title.toLowerCase() === name);
  return exact ?? columns.find((column) => column.title.toLowerCase().includes(name));
}

const textOf = (given) => value(given).toLowerCase().replaceAll(" ", "_");

function compare(given, operator, operand) {
  if (given === null || given === undefined) return false;
  if (typeof given !== "number") return TESTS[operator](textOf(given), operand);
  const factor = FACTORS[operand.at(-1)];
  return TESTS[operator](given, factor ? Number(operand.slice(0, -1)) * factor : Number(operand));
}

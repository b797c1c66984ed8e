// The leaderboard's filter: words to find, and comparisons such as `score>0.9` or `weights<50k`.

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
    if (!name) tests.push((trial) => columns.some((each) => textsOf(each, trial).some((text) => text.includes(term))));
    else if (operand) tests.push((trial) => compare(column, trial, operator, operand));
  }
  return { matches: (trial) => tests.every((test) => test(trial)) };
}

function columnNamed(name, columns) {
  const exact = columns.find((column) => column.key === name || column.title.toLowerCase() === name);
  return exact ?? columns.find((column) => column.title.toLowerCase().includes(name));
}

const folded = (text) => text.toLowerCase().replaceAll(" ", "_");

/** As the table shows it, and with all its digits. */
function textsOf(column, trial) {
  const given = column.of(trial) ?? "";
  return [column.shown(trial), typeof given === "object" ? JSON.stringify(given) : String(given)].map(folded);
}

function compare(column, trial, operator, operand) {
  const given = column.of(trial);
  if (given === null || given === undefined) return false;
  const [shown, exact] = textsOf(column, trial);
  // What looks equal in the table is equal.
  if (shown === operand && ["=", "!="].includes(operator)) return operator === "=";
  if (typeof given !== "number") return TESTS[operator](exact, operand);
  const factor = FACTORS[operand.at(-1)];
  return TESTS[operator](given, factor ? Number(operand.slice(0, -1)) * factor : Number(operand));
}

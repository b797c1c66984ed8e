import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, count } from "../lib/format.js";
import { setTitle } from "../lib/shell.js";
import { badge, empty, stack, table } from "../lib/widgets.js";

const names = new Map();
const COLUMNS = [
  { title: "Worker", cell: (worker) => worker.id },
  { title: "State", cell: (worker) => (worker.silent ? badge("failed", "not answering") : badge(worker.state)) },
  { title: "Device", cell: (worker) => worker.device || "loading TensorFlow" },
  { title: "Working on", cell: (worker) => [worker.silent && worker.search_id && "last ", work(worker)] },
  {
    title: "Samples a second",
    numeric: true,
    cell: (worker) => count(worker.silent ? null : worker.samples_per_second && Math.round(worker.samples_per_second)),
  },
  { title: "Started", numeric: true, cell: (worker) => ago(worker.started_at) },
];

function work({ search_id, trial }) {
  if (!search_id) return "–";
  const link = (page, label) => h("a", { href: `#/searches/${search_id}${page}` }, label);
  return [trial && [link(`/trials/${trial}`, `trial ${trial}`), " of "], link("", names.get(search_id))];
}

export function workersPage() {
  setTitle("Workers");
  const list = h("div");
  return {
    node: stack(h("h1", null, "Workers"), list),
    async refresh() {
      const { items } = await get("workers");
      for (const { search_id: id } of items) {
        if (id && !names.has(id)) names.set(id, (await get(`searches/${id}`, { detail: "brief" })).name);
      }
      fill(list, items.length ? h("div", { class: "card" }, table(COLUMNS, items)) : noWorker());
      return 2000;
    },
  };
}

function noWorker() {
  return empty("No worker is running", [
    "Searches wait until there is one. Start it with ",
    h("code", null, "cnntune worker"),
    ".",
  ]);
}

import { titleOf, traitsOf } from "../datasets/labels.js";
import { uploader } from "../datasets/uploader.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, count, shape, task } from "../lib/format.js";
import { refreshNow, setTitle } from "../lib/shell.js";
import { badge, stack, table } from "../lib/widgets.js";

const COLUMNS = [
  { title: "Data set", cell: identity },
  { title: "State", cell: (each) => badge(each.state) },
  { title: "Kind", cell: (each) => (each.kind ? [each.kind, h("small", { class: "below" }, task(each.task))] : "–") },
  { title: "Shape", cell: (each) => shape(each.shape) || "–" },
  { title: "Samples", numeric: true, cell: (each) => count(each.samples || null) },
  { title: "Classes", numeric: true, cell: (each) => count(each.class_count || null) },
  { title: "Skipped", numeric: true, cell: (each) => count(each.skipped_count || null) },
  { title: "Added", numeric: true, cell: (each) => ago(each.created_at) },
];

function identity(dataset) {
  const others = dataset.names.filter((name) => name !== dataset.name);
  const lines = [others.length && `also called ${others.join(", ")}`, traitsOf(dataset), dataset.origin];
  return [
    h("a", { class: "name", href: `#/datasets/${dataset.id}` }, titleOf(dataset)),
    lines.filter(Boolean).map((line) => h("small", { class: "below" }, line)),
  ];
}

export function datasetsPage() {
  setTitle("Data sets");
  let limit = 100;
  const list = h("div", { class: "stack" });

  function showOlder() {
    limit = Math.min(limit * 4, 5000);
    refreshNow();
  }

  return {
    node: stack(h("h1", null, "Data sets"), uploader(), list),
    async refresh() {
      const { items, next_cursor } = await get("datasets", { limit, classes: false });
      fill(
        list,
        items.length > 0 && h("div", { class: "card" }, table(COLUMNS, items)),
        next_cursor && h("div", null, h("button", { onclick: showOlder }, "Show older data sets")),
      );
      return items.some((each) => each.state === "importing") ? 1000 : 5000;
    },
  };
}

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, count, shape } from "../lib/format.js";
import { refreshNow, setTitle } from "../lib/shell.js";
import { badge, stack, table } from "../lib/widgets.js";
import { uploader } from "./uploader.js";

const COLUMNS = [
  { title: "Data set", cell: (each) => h("a", { class: "name", href: `#/datasets/${each.id}` }, each.name) },
  { title: "State", cell: (each) => badge(each.state) },
  { title: "Kind", cell: (each) => each.kind ?? "–" },
  { title: "Shape", cell: (each) => shape(each.shape) || "–" },
  { title: "Samples", numeric: true, cell: (each) => count(each.samples || null) },
  { title: "Classes", numeric: true, cell: (each) => count(Object.keys(each.classes).length || null) },
  { title: "Skipped", numeric: true, cell: (each) => count(each.skipped_count || null) },
  { title: "Added", numeric: true, cell: (each) => ago(each.created_at) },
];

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
      const { items, next_cursor } = await get("datasets", { limit });
      fill(
        list,
        items.length > 0 && h("div", { class: "card" }, table(COLUMNS, items)),
        next_cursor && h("div", null, h("button", { onclick: showOlder }, "Show older data sets")),
      );
      return items.some((each) => each.state === "importing") ? 1000 : 5000;
    },
  };
}

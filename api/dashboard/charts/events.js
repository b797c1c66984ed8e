// The events in one recording: a lane for each label, along the recording's length.

import { h } from "../lib/dom.js";
import { amount, percent, plural } from "../lib/format.js";
import { palette } from "./palette.js";

const TICKS = 4;

export function eventLanes({ path, length, unit, events }) {
  const title = h("p", null, `${path}: `, h("b", null, events.length ? plural(events.length, "event") : "all quiet"));
  const time = (value) => `${amount(Number(value.toPrecision(4)))}${unit === "seconds" ? " s" : ""}`;
  const { series } = palette();
  const mark = ({ start, end, label, confidence }, colour) => {
    const style = { left: `${(100 * start) / length}%`, width: `${(100 * (end - start)) / length}%`, background: colour };
    const described = `${label}, ${time(start)} to ${time(end)}, ${percent(confidence)} sure`;
    return h("span", { style, title: described, role: "img", "aria-label": described });
  };
  const labels = [...new Set(events.map((event) => event.label))].sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  const lanes = labels.map((label, index) => {
    const own = events.filter((event) => event.label === label);
    const marks = own.map((event) => mark(event, series[index % series.length]));
    return [h("span", null, label), h("div", { class: "lane" }, marks)];
  });
  const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => h("span", null, time((length * tick) / TICKS)));
  const axis = [h("span", { class: "note" }, unit === "steps" && unit), h("div", { class: "ticks note" }, ticks)];
  return h("div", { class: "stack tight" }, title, labels.length > 0 && h("div", { class: "lanes" }, lanes, axis));
}

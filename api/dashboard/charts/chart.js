// One Plotly chart. It is drawn only while it is in view and only if it changed, and it keeps the user's zoom.

import { h } from "../lib/dom.js";
import { palette } from "./palette.js";

const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
};
const NARROWEST_WITH_TOOLBAR = 560;
const charts = new Set();
let loading;
let queue = Promise.resolve();
let dragging = false;

for (const cause of ["themechange", "serverback"])
  addEventListener(cause, () => charts.forEach((each) => each.redraw()));
addEventListener("pagechange", () => charts.forEach((each) => each.node.isConnected || each.dispose()));
addEventListener("pointerdown", (event) => (dragging = Boolean(event.target.closest?.(".chart"))), true);
for (const end of ["pointerup", "pointercancel"]) {
  addEventListener(end, () => {
    if (dragging) setTimeout(() => charts.forEach((each) => each.redraw()), 50);
    dragging = false;
  });
}

function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    if (window.Plotly) resolve();
    else document.head.append(h("script", { src: "static/plotly.min.js", onload: resolve, onerror: reject }));
  }).catch(() => (loading = null));
  return loading;
}

/** `show(build)` takes a function from the palette to `{data, layout}`, or to a sentence if there is nothing to draw. */
export function chart(label, { size = "", onPick, onSelect } = {}) {
  const plot = h("div", { class: "plot" });
  const message = h("p", { class: "note" });
  const node = h("div", { class: `chart ${size}`, role: "figure", "aria-label": label }, plot, message);
  let build;
  let drawn;
  let visible = false;
  let queued = false;

  function redraw() {
    if (queued || !visible || !build) return;
    queued = true;
    // One chart to a task, so that clicks and keys get their turn in between.
    const pause = () => new Promise((resolve) => setTimeout(resolve));
    queue = queue.then(loadPlotly).then(pause).then(draw).catch(reportError);
  }

  async function draw() {
    queued = false;
    if (dragging || !node.isConnected || !window.Plotly || !plot.clientWidth) return;
    const colors = palette();
    const figure = build(colors, plot.clientWidth);
    const signature = JSON.stringify([figure, colors.text, plot.clientWidth]);
    if (signature === drawn) return;
    drawn = signature;
    const isEmpty = typeof figure === "string";
    message.textContent = isEmpty ? figure : "";
    if (isEmpty) return Plotly.purge(plot);
    const isNew = !plot.data;
    const layout = { ...themed(figure.layout, colors), width: plot.clientWidth, height: plot.clientHeight };
    // On a narrow chart the toolbar would lie over the legend.
    const displayModeBar = plot.clientWidth >= NARROWEST_WITH_TOOLBAR && "hover";
    await Plotly.react(plot, figure.data, layout, { ...CONFIG, displayModeBar, ...figure.config });
    if (isNew && onPick) plot.on("plotly_click", ({ points }) => points[0].customdata && onPick(points[0].customdata));
    if (isNew && onSelect) plot.on("plotly_selected", (selection) => selection?.range && onSelect(selection.range));
  }

  const sight = new IntersectionObserver(
    (entries) => {
      visible = entries.at(-1).isIntersecting;
      redraw();
    },
    { rootMargin: "200px" },
  );
  const sizes = new ResizeObserver(redraw);
  sight.observe(node);
  sizes.observe(node);
  loadPlotly();

  const self = {
    node,
    redraw,
    show(builder) {
      build = builder;
      redraw();
    },
    dispose() {
      charts.delete(self);
      sight.disconnect();
      sizes.disconnect();
      window.Plotly?.purge(plot);
    },
  };
  charts.add(self);
  return self;
}

function themed(layout, colors) {
  const axis = ({ title, ...rest } = {}) => ({
    gridcolor: colors.grid,
    linecolor: colors.grid,
    zeroline: false,
    automargin: true,
    title: { text: title, standoff: 8, font: { size: 12 } },
    ...rest,
  });
  return {
    uirevision: "kept",
    margin: { l: 8, r: 12, t: 28, b: 8 },
    paper_bgcolor: colors.surface,
    plot_bgcolor: colors.surface,
    font: { family: "system-ui, sans-serif", size: 12, color: colors.muted },
    hovermode: "closest",
    hoverlabel: { bgcolor: colors.surface, bordercolor: colors.faint, font: { color: colors.text }, align: "left" },
    modebar: { bgcolor: colors.surface, color: colors.faint, activecolor: colors.accent },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    // On a touch screen, a drag should scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
}

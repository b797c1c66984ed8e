// ROC and precision-recall curves: what each threshold on a class's probability would give.

import { clipped } from "./traces.js";

const AXES = { roc: ["false positive rate", "recall"], precision_recall: ["recall", "precision"] };

/** `kind` is `roc` or `precision_recall`. `points` has, by name, where on its curve the model decides. */
export function thresholdFigure(curves, points, kind, colors) {
  const [across, up] = AXES[kind];
  const lines = curves.map((curve, index) => ({
    name: clipped(curve.name, 24),
    mode: "lines",
    line: { color: colors.series[index % colors.series.length], width: 2 },
    x: curve[kind].map(([x]) => x),
    y: curve[kind].map(([, y]) => y),
    hovertemplate: `${across} %{x:.3f}, ${up} %{y:.3f}`,
  }));
  const dots = curves.flatMap(({ name }, index) => {
    const point = points.get(name);
    if (!point) return [];
    const [x, y] = point[kind];
    const marker = { color: lines[index].line.color, size: 11 };
    const hovertemplate = `threshold ${point.threshold.toPrecision(3)}: ${across} %{x:.3f}, ${up} %{y:.3f}`;
    return { name: lines[index].name, mode: "markers", showlegend: false, marker, x: [x], y: [y], hovertemplate };
  });
  const chance = { type: "line", x0: 0, y0: 0, x1: 1, y1: 1, line: { color: colors.faint, width: 1, dash: "dot" } };
  const axis = (title) => ({ title, range: [-0.02, 1.02] });
  const shapes = kind === "roc" ? [chance] : [];
  return { data: [...lines, ...dots], layout: { showlegend: true, xaxis: axis(across), yaxis: axis(up), shapes } };
}

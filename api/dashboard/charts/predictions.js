// A regression's predicted values against the true ones.

export function predictionsFigure(points, colors) {
  const [low, high] = [Math.min(...points.flat()), Math.max(...points.flat())];
  const dots = {
    mode: "markers",
    marker: { color: colors.series[0], size: 6, opacity: 0.7 },
    x: points.map(([truth]) => truth),
    y: points.map(([, predicted]) => predicted),
    hovertemplate: "true %{x}, predicted %{y}<extra></extra>",
  };
  const perfect = { type: "line", x0: low, y0: low, x1: high, y1: high, line: { color: colors.faint, width: 1 } };
  return { data: [dots], layout: { xaxis: { title: "true" }, yaxis: { title: "predicted" }, shapes: [perfect] } };
}

"""Turns the race's runs into a table and a plot."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

OURS, EXPERT = "cnntune", "optuna-expert"


@dataclass(frozen=True)
class Curve:
    """The median, over seeds, of the best score so far. A run counts as 0 until its first epoch."""

    times: np.ndarray
    scores: np.ndarray
    finals: list[float]
    test: float
    """The median of the winners' test accuracy."""

    @classmethod
    def of(cls, runs):
        times = np.unique([0, *(when for run in runs for when, _ in run["epochs"]), runs[0]["given"]])
        each = np.array([_best_so_far(run["epochs"], times) for run in runs])
        return cls(times, np.median(each, axis=0), each[:, -1].tolist(), np.median([run["test"] for run in runs]))

    @property
    def final(self):
        return self.scores[-1]

    def time_to(self, score):
        # Peers report accuracy in single precision.
        reached = self.times[self.scores >= score - 1e-6]
        return reached[0] if len(reached) else None


def _best_so_far(epochs, times):
    when, scores = np.array([(0, 0), *sorted(map(tuple, epochs))]).T
    return np.maximum.accumulate(scores)[np.searchsorted(when, times, "right") - 1]


def races(runs):
    """Each system's curve, for each data set, size and time limit."""
    grouped = defaultdict(lambda: defaultdict(list))
    for run in runs:
        grouped[f"{run['set']}, {run['samples']:,} images, {run['seconds']:g} s"][run["system"]].append(run)
    return {title: {name: Curve.of(some) for name, some in systems.items()} for title, systems in grouped.items()}


def best_peer(curves):
    """The stock peer that ends highest or, among equals, gets there first."""

    def merit(name):
        return round(curves[name].final, 6), -curves[name].time_to(curves[name].final)

    return max((name for name in curves if name not in (OURS, EXPERT)), key=merit, default=None)


def print_table(runs):
    speed_ups = defaultdict(list)
    for title, curves in races(runs).items():
        print(f"\n### {title}\n")
        print("| System | Given | Seeds | Test | Validation (range) | Reached at | By cnntune at | Speed-up |")
        print("|---|---:|---:|---:|---:|---:|---:|---:|")
        for name, curve in sorted(curves.items(), key=lambda item: -item[1].final):
            is_best, is_compared = name == best_peer(curves), name != OURS and OURS in curves and curve.final
            spread = f"{curve.final:.4f} ({min(curve.finals):.4f}-{max(curve.finals):.4f})"
            theirs, ours = curve.time_to(curve.final), curves[OURS].time_to(curve.final) if is_compared else None
            comparison = f"{ours:.1f} s | {theirs / ours:.1f}x" if ours else "never | " if is_compared else " | "
            label = f"**{name}**" if is_best else name
            cells = label, f"{curve.times[-1]:g} s", len(curve.finals), f"{curve.test:.4f}", spread
            print("|", " | ".join(map(str, cells)), f"| {theirs:.1f} s | {comparison} |")
            if is_compared and (is_best or name == EXPERT):
                speed_ups["the best stock peer" if is_best else name].append(ours and theirs / ours)
    for name, each in speed_ups.items():
        mean = f"{geometric_mean(each):.1f}x" if all(each) else "none, since cnntune never gets there on some set"
        print(f"\nThe geometric mean of the speed-ups against {name}, on {len(each)} of the sets: {mean}.")


def draw_plot(runs, path):
    from matplotlib.figure import Figure

    found = races(runs)
    peers = sorted({run["system"] for run in runs} - {OURS})
    figure = Figure(figsize=(6 * len(found), 4.2), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(found), squeeze=False)[0], found.items(), strict=True):
        for name, curve in sorted(curves.items()):
            axes.step(curve.times, 100 * curve.scores, where="post", label=name, **_line_style(name, peers))
        if peer := best_peer(curves):
            axes.axhline(100 * curves[peer].final, color="grey", linestyle=":", label="best stock peer's final score")
        finals = [100 * curve.final for curve in curves.values()]
        depth = max(2 * np.ptp(finals), (100 - max(finals)) / 2, 1)
        axes.set(title=title, xlabel="Seconds from process start", ylabel="Best validation accuracy, % (median)")
        axes.set(xlim=(0, None), ylim=(max(finals) - depth, max(finals) + depth / 10))
        axes.grid(alpha=0.25)
        axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=130)


def _line_style(name, peers):
    if name == OURS:
        return {"color": "black", "linewidth": 2.5, "zorder": 3}
    return {"color": f"C{peers.index(name)}", "linewidth": 1.4, "linestyle": "--" if name == EXPERT else "-"}

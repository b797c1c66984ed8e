"""Chooses the range that each tensor's 256 steps cover, from its values on some samples."""

from collections.abc import Iterable, Mapping, Set

import numpy as np

from cnntune.worker.training.tasks.base import Array

Range = tuple[float, float]

BYTES = (0.0, 255.0)
"""The range of an input of pixels. With it, each of their values is one step."""
_STEPS = 255
_KEPT_OF_A_SAMPLE = 4096
_CLIPPED_SHARES = (0, 1e-5, 1e-4, 1e-3)
"""Of a tensor's values, at each end. A few outliers would otherwise make the steps coarse for all the rest."""
_SATURATION = 7.0
"""A sigmoid is within a thousandth of 0 or 1 beyond this, and so is a class this far behind the likeliest."""


def choose_ranges(
    runs: Iterable[Mapping[str, Array]], *, logits: Set[str], sigmoid_inputs: Set[str]
) -> dict[str, Range]:
    """`runs` has every tensor's values for one sample after another.

    `logits` names the tensors that only a softmax reads, and `sigmoid_inputs` those that only a sigmoid does.
    """
    kept: dict[str, list[Array]] = {}
    for run in runs:
        for name, tensor in run.items():
            values = tensor.ravel()
            # An odd stride, so that it visits every channel of the usual widths.
            kept.setdefault(name, []).append(values[:: (len(values) // _KEPT_OF_A_SAMPLE) | 1].copy())
    ranges = {}
    for name, parts in kept.items():
        values = np.concatenate(parts)
        if name in logits:
            tops = [float(part.max()) for part in parts]
            ranges[name] = max(float(values.min()), min(tops) - _SATURATION), max(tops) + _SATURATION / 2
        else:
            ranges[name] = _least_error(values.clip(-_SATURATION, _SATURATION) if name in sigmoid_inputs else values)
    return {name: (min(low, 0.0), max(high, 0.0)) for name, (low, high) in ranges.items()}


def _least_error(values: Array) -> Range:
    """The squared error of rounding to a step is step**2 / 12, and that of clipping is summed."""
    ordered = np.sort(values)

    def error(clipped: int) -> float:
        low, high = ordered[clipped], ordered[-1 - clipped]
        cut = np.square(ordered[:clipped] - low).sum() + np.square(ordered[len(ordered) - clipped :] - high).sum()
        return float(cut / len(ordered) + ((max(high, 0) - min(low, 0)) / _STEPS) ** 2 / 12)

    best = min((int(share * len(ordered)) for share in _CLIPPED_SHARES), key=error)
    return float(ordered[best]), float(ordered[-1 - best])

"""Chooses the range that each tensor's 8 bits cover, from its values on some samples.

A range from low to high, widened to hold 0, has steps of (high - low) / 255. A value inside it gets a mean squared
error of step**2 / 12 from rounding, and one outside it is clipped to the nearer end. The least total error wins.
"""

from collections.abc import Iterable, Mapping, Set

import numpy as np

from cnntune.worker.training.tasks.base import Array

Range = tuple[float, float]

BYTES = (0.0, 255.0)
"""The range of an input of pixels. With it, each of their values is one step."""
_STEPS = 255
_KEPT_OF_A_SAMPLE = 4096
"""About how many of a tensor's values are kept for each sample, to bound the memory."""
_CLIPPED_SHARES = (0, 1e-5, 1e-4, 1e-3)
"""The shares of a tensor's values that may be clipped at each end, so that a few outliers do not coarsen the steps."""
_SATURATION = 7.0
"""A sigmoid is within a thousandth of 0 or 1 beyond this, and so is a class this far behind the likeliest."""


def choose_ranges(
    runs: Iterable[Mapping[str, Array]], *, logits: Set[str], sigmoid_inputs: Set[str]
) -> dict[str, Range]:
    """A range for each tensor, by name. `runs` has every tensor's values for one sample after another.

    `logits` names the tensors that only a softmax reads, and `sigmoid_inputs` those that only a sigmoid does.
    """
    kept: dict[str, list[Array]] = {}
    for run in runs:
        for name, tensor in run.items():
            kept.setdefault(name, []).append(_thinned(tensor.ravel()))
    ranges = {}
    for name, by_sample in kept.items():
        if name in logits:
            low, high = _logit_range(by_sample)
        elif name in sigmoid_inputs:
            low, high = _least_error(np.concatenate(by_sample).clip(-_SATURATION, _SATURATION))
        else:
            low, high = _least_error(np.concatenate(by_sample))
        ranges[name] = min(low, 0.0), max(high, 0.0)
    return ranges


def _thinned(values: Array) -> Array:
    stride = len(values) // _KEPT_OF_A_SAMPLE
    if stride % 2 == 0:
        # Layers usually have an even number of channels, and an even stride would miss some of them.
        stride += 1
    return values[::stride].copy()


def _logit_range(by_sample: list[Array]) -> Range:
    """Leaves out logits too far behind any sample's best to matter, and leaves room above the highest."""
    best = [float(logits.max()) for logits in by_sample]
    lowest = float(np.concatenate(by_sample).min())
    return max(lowest, min(best) - _SATURATION), max(best) + _SATURATION / 2


def _least_error(values: Array) -> Range:
    """The range, of those that clip one of `_CLIPPED_SHARES`, with the least mean squared error."""
    ordered = np.sort(values)

    def error(clipped: int) -> float:
        low, high = ordered[clipped], ordered[-1 - clipped]
        below = np.square(ordered[:clipped] - low).sum()
        above = np.square(ordered[len(ordered) - clipped :] - high).sum()
        step = (max(high, 0) - min(low, 0)) / _STEPS
        return float((below + above) / len(ordered) + step**2 / 12)

    best = min((int(share * len(ordered)) for share in _CLIPPED_SHARES), key=error)
    return float(ordered[best]), float(ordered[-1 - best])

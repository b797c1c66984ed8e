"""Finds where the evidence for an answer lies, by hiding one part of a sample after another (Zeiler and Fergus, 2014).

It needs only the model's outputs, so it serves every kind of data and every format, whatever the model crops.
"""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from scipy import ndimage

from cnntune.worker.training.tasks.base import Array

Box = tuple[slice, slice]
Evidence = Callable[[list[Box]], Array]
"""For each box: how strongly the model holds to the answer while that part is hidden."""

_COARSE_STEPS, _FINE_STEPS = 8, 16
"""A box is two steps wide. Coarse boxes cover all of the sample, and fine ones the part that matters most."""
_FINE_REACH = 3
"""Fine boxes are tried up to so many fine steps from the coarse peak. A wider reach costs more passes of the model."""
_BLUR = 0.6
"""The deviation of the Gaussian blur, in fine steps."""


def heat_map(shape: tuple[int, int], evidence: Evidence) -> Array:
    """From 0 to 1: how much of its evidence the answer loses where that place is hidden."""
    coarse = list(_boxes(shape, _COARSE_STEPS))
    nothing = slice(0), slice(0)
    whole, *hidden = evidence([nothing, *coarse])
    heat = _mean_losses(shape, coarse, whole - np.array(hidden))
    peak = ndimage.center_of_mass(heat == heat.max())
    fine = [box for box in _boxes(shape, _FINE_STEPS) if _is_near(box, peak, shape)]
    if fine:
        # The fine heat is added to the coarse, and does not replace it: no fine box hides all of a wide mark.
        heat += _mean_losses(shape, fine, whole - evidence(fine))
    # Blurring also puts the peak in the middle of a region where all boxes count alike.
    heat = ndimage.gaussian_filter(heat, [_blur_along(side) for side in shape])
    return np.asarray(heat / (heat.max() or 1), np.float32)


def _blur_along(side: int) -> float:
    if side <= _COARSE_STEPS:
        # These are a signal's few channels, or the like. Each has its own boxes, and is not blurred into the next.
        return 0.0
    return _BLUR * side / _FINE_STEPS


def _boxes(shape: tuple[int, int], steps: int) -> Iterator[Box]:
    """Boxes that overlap by half and cover the shape. Along a side no longer than `steps`, each is one place wide."""

    def spans(side: int) -> list[slice]:
        if side <= steps:
            return [slice(start, start + 1) for start in range(side)]
        edges = np.linspace(0, side, steps + 1).round().astype(int).tolist()
        return [slice(start, end) for start, end in zip(edges, edges[2:], strict=False)]

    return product(spans(shape[0]), spans(shape[1]))


def _is_near(box: Box, peak: tuple[float, ...], shape: tuple[int, int]) -> bool:
    return all(
        abs((span.start + span.stop - 1) / 2 - place) < _FINE_REACH * max(side / _FINE_STEPS, 1)
        for span, place, side in zip(box, peak, shape, strict=True)
    )


def _mean_losses(shape: tuple[int, int], boxes: list[Box], losses: Array) -> Array:
    """For each place: the mean loss of evidence of the boxes that hold it, or 0 if none does."""
    totals, counts = np.zeros(shape), np.zeros(shape)
    for box, loss in zip(boxes, losses.clip(0), strict=True):
        totals[box] += loss
        counts[box] += 1
    return np.asarray(totals / counts.clip(1))

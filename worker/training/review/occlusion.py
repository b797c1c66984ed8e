"""Finds where the evidence for an answer lies, by hiding one part of a sample after another (Zeiler and Fergus, 2014).

It only asks the model, so it serves every kind and format alike, and sees through any crop that the model makes.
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
"""In fine steps, to each side of the peak."""
_BLUR = 0.6
"""In fine steps."""


def heat_map(shape: tuple[int, int], evidence: Evidence) -> Array:
    """From 0 to 1: how much of its evidence the answer loses where that place is hidden."""
    coarse = list(_boxes(shape, _COARSE_STEPS))
    whole, *hidden = evidence([(slice(0), slice(0)), *coarse])
    heat = _spread(shape, coarse, whole - np.array(hidden))[0]
    peak = ndimage.center_of_mass(heat == heat.max())
    fine = [box for box in _boxes(shape, _FINE_STEPS) if _is_near(box, peak, shape)]
    if fine:
        closer, is_covered = _spread(shape, fine, whole - evidence(fine))
        # The fine boxes add detail. They count on top, since a wide mark survives each of them.
        heat += closer * is_covered
    # Blurring also puts the peak in the middle of a stretch where all boxes count alike.
    heat = ndimage.gaussian_filter(heat, [_BLUR * side / _FINE_STEPS * (side > _COARSE_STEPS) for side in shape])
    return np.asarray(heat / (heat.max() or 1), np.float32)


def _boxes(shape: tuple[int, int], steps: int) -> Iterator[Box]:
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


def _spread(shape: tuple[int, int], boxes: list[Box], losses: Array) -> tuple[Array, Array]:
    """For each place: the mean loss of the boxes that hold it, and whether any does."""
    totals, counts = np.zeros(shape), np.zeros(shape)
    for box, loss in zip(boxes, losses.clip(0), strict=True):
        totals[box] += loss
        counts[box] += 1
    return totals / counts.clip(1), counts > 0

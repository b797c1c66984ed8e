"""How loud a waveform is from moment to moment."""

import numpy as np

from cnntune.dataset.context import Array

SILENCE = -120.0
"""The lowest level, in decibels below full scale."""
_MOMENT_SECONDS = 0.02
"""A moment is the span of time over which one level is measured."""


def moment_length(rate: int) -> int:
    """The number of values in a moment. A variance needs at least two."""
    return max(round(_MOMENT_SECONDS * rate), 2)


def levels(waveform: Array, rate: int) -> Array:
    """The decibels of each whole moment. The variance is used, since many microphones add a constant offset."""
    length = moment_length(rate)
    power = waveform[: len(waveform) // length * length].reshape(-1, length).var(axis=1, dtype=np.float64)
    return np.asarray(10 * np.log10(power + 10 ** (SILENCE / 10)))

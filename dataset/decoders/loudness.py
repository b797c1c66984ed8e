"""How loud a waveform is from moment to moment."""

import numpy as np

from cnntune.dataset.context import Array

SILENCE = -120.0
"""The lowest level, in decibels below full scale."""
_MOMENT_SECONDS = 0.02


def moment_length(rate: int) -> int:
    return max(round(_MOMENT_SECONDS * rate), 2)


def levels(waveform: Array, rate: int) -> Array:
    """The decibels of each whole moment. A constant offset, which many microphones add, is no sound."""
    length = moment_length(rate)
    power = waveform[: len(waveform) // length * length].reshape(-1, length).var(axis=1, dtype=np.float64)
    return np.asarray(10 * np.log10(power + 10 ** (SILENCE / 10)))

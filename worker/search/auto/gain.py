"""How much a trial promises for its cost, given that it can be given up after a look at its next epochs."""

import numpy as np

from cnntune.worker.search.auto.gaussian_process import CurveForecast

# What the look may show, in standard deviations, best first.
_OUTCOMES = np.linspace(3.5, -2.5, 11)
_CHANCES = np.exp(-(_OUTCOMES**2) / 2) / np.exp(-(_OUTCOMES**2) / 2).sum()
_LOGISTIC_SCALE = 0.5


def gain_rates(forecast: CurveForecast, bar: float, look: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The expected gain over `bar` per second, for each candidate and each length of the look.

    The forecast's last place is the trial's end, and the others are the looks. A look takes `look` seconds, and the
    `rest` is paid only after outcomes good enough to go on.
    """
    shift = np.maximum(forecast.with_last[:, :-1], 0) / np.sqrt(forecast.variance[:, :-1])
    doubt = np.sqrt(np.maximum(forecast.variance[:, -1:] - shift**2, 1e-6))
    lead = forecast.mean[:, -1, None, None] + shift[..., None] * _OUTCOMES - bar
    # Logistic errors: their heavier tails forgive a model that is too sure of itself.
    scale = _LOGISTIC_SCALE * doubt[..., None]
    gain = np.cumsum(_CHANCES * scale * np.logaddexp(0, lead / scale), axis=-1)
    rates: np.ndarray = (gain / (look[..., None] + np.cumsum(_CHANCES) * rest[..., None])).max(axis=-1)
    return rates

"""Expected improvement per second, for a trial that can be given up after a look at its next epochs.

c  candidates        l  lengths of the look        o  outcomes of the look
f  the score at the trial's end        y  the score at the end of the look        t  the threshold to improve on
z  o      what y may turn out to be, in standard deviations from its forecast, best first, with the chances w
b  c x l  cov(f, y) / sd(y): how far the forecast of f moves with each unit of z
s  c x l  sqrt(var(f) - b²): the deviation of f that is left once y is known

EI(z) = E[max(f - t, 0) | z] = k s softplus((mean(f) + b z - t) / (k s)), where f is taken to be logistic, of scale k s

The trial goes on only after the j best outcomes, and only then is the rest of its training paid for:

rate = the highest, over j, of  sum(w EI(z), first j) / (look seconds + sum(w, first j) * rest seconds)

So an uncertain point whose look is cheap rates well, even if training it in full is dear.
"""

import numpy as np

from cnntune.worker.search.auto.gaussian_process import CurveForecast

_OUTCOMES = np.linspace(3.5, -2.5, 11)
"""z. It reaches further up than down, since nearly all of the improvement comes from the good outcomes."""
_DENSITIES = np.exp(-(_OUTCOMES**2) / 2)
_CHANCES = _DENSITIES / _DENSITIES.sum()
_LOGISTIC_SCALE = 0.5
"""k. A logistic distribution has heavier tails than a normal one, which forgives a surrogate that is too sure."""
_LEAST_VARIANCE = 1e-6


def improvement_per_second(
    forecast: CurveForecast, threshold: float, look_seconds: np.ndarray, rest_seconds: np.ndarray
) -> np.ndarray:
    """The rate of each candidate and each look. The forecast's last column is f, and the others are the looks' y."""
    shift = np.maximum(forecast.covariance_with_last[:, :-1], 0) / np.sqrt(forecast.variance[:, :-1])
    deviation_left = np.sqrt(np.maximum(forecast.variance[:, -1:] - shift**2, _LEAST_VARIANCE))
    # From here on, the last axis is the outcome.
    lead = forecast.mean[:, -1, None, None] + shift[..., None] * _OUTCOMES - threshold
    scale = _LOGISTIC_SCALE * deviation_left[..., None]
    improvement = np.cumsum(_CHANCES * scale * np.logaddexp(0, lead / scale), axis=-1)
    seconds = look_seconds[..., None] + np.cumsum(_CHANCES) * rest_seconds[..., None]
    return np.asarray((improvement / seconds).max(axis=-1))

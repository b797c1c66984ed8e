"""Draws the positions of new points, among which the acquisition function chooses."""

import numpy as np

from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.auto.history import History

_OF_EACH_KIND = 48
"""So many candidates lie anywhere, and as many near the best trials. More find better points, and take longer."""
_SCOUT_CONCENTRATION = 3
"""Both parameters of the beta distribution that scouts are drawn from. 1 would be uniform."""
_CENTRES = 5
"""Around how many of the best trials candidates are drawn."""
_MOVED_SHARE = (0.15, 0.8)
"""The bounds of the share of a centre's parameters that one candidate moves."""
_STEP = 0.3
"""The standard deviation of a move, as a share of the parameter's range."""
_REDRAWN_SHARE = 0.08
"""The chance that a parameter jumps to anywhere in its range instead."""


def draw_positions(
    encoder: PointEncoder, history: History, random: np.random.Generator, *, for_scouts: bool
) -> np.ndarray:
    """Positions from all over the space, to explore, and as many near the best trials, to exploit."""
    anywhere = random.random((_OF_EACH_KIND, encoder.parameter_count))
    if for_scouts:
        # Scouts keep away from the ends of ranges.
        return random.beta(_SCOUT_CONCENTRATION, _SCOUT_CONCENTRATION, (2 * _OF_EACH_KIND, encoder.parameter_count))
    best_first = np.argsort(-history.merits, kind="stable")[:_CENTRES]
    best = [history.trials[index].params for index in best_first if history.merits[index] > -np.inf]
    if not best:
        return anywhere
    return np.vstack([anywhere, _near(encoder.positions(best), random)])


def half_steps(position: np.ndarray) -> np.ndarray:
    """The positions at which one parameter has moved half way to either end of its range."""
    position = np.nan_to_num(position, nan=0.5)
    return np.vstack([position + np.diag(end - position) / 2 for end in (0, 1)])


def _near(centres: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Random moves away from the `centres`, which are the positions of trials, best first."""
    shape = _OF_EACH_KIND, centres.shape[1]
    # Squaring favours the better centres.
    ranks = (len(centres) * random.random(_OF_EACH_KIND) ** 2).astype(int)
    is_moved = random.random(shape) < random.uniform(*_MOVED_SHARE, (_OF_EACH_KIND, 1))
    near = centres[ranks] + np.where(is_moved, random.normal(0, _STEP, shape), 0)
    # A parameter that the centre does not use is NaN, and a move may bring it into use.
    is_redrawn = np.isnan(near) | (random.random(shape) < _REDRAWN_SHARE)
    return _reflect(np.where(is_redrawn, random.random(shape), near))


def _reflect(positions: np.ndarray) -> np.ndarray:
    """Folds positions back into the space, from 0 to just below 1. Clipping would pile them up on its edges."""
    folded = np.abs((positions + 1) % 2 - 1)
    return np.asarray(np.minimum(folded, 1 - 1e-9))

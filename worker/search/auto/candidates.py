"""Draws the positions of new points, among which the acquisition function chooses."""

import numpy as np

from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.auto.history import History

# How many candidates are drawn. More find better points, and take longer.
_ANYWHERE = 32
_NEAR_THE_BEST = 48
_SECOND_ROUND = 32
_FOR_SCOUTS = 96

_SCOUT_CONCENTRATION = 3
"""Both parameters of the beta distribution that scouts are drawn from. 1 would be uniform."""
_CENTRES = 5
"""Around how many of the best trials candidates are drawn."""
_MOVED_SHARE = (0.15, 0.8)
"""The bounds of the share of a centre's parameters that one candidate moves."""
_STEP = 0.36
"""The standard deviation of a move, as a share of the parameter's range."""
_REDRAWN_SHARE = 0.08
"""The chance that a parameter jumps to anywhere in its range instead."""
_SECOND_ROUND_CENTRES = 4
_SECOND_ROUND_STEP = 0.25


def draw_positions(
    encoder: PointEncoder, history: History, random: np.random.Generator, *, for_scouts: bool
) -> np.ndarray:
    """Positions from all over the space, to explore, and near the best trials, to exploit."""
    if for_scouts:
        # Scouts keep away from the ends of ranges.
        return random.beta(_SCOUT_CONCENTRATION, _SCOUT_CONCENTRATION, (_FOR_SCOUTS, encoder.parameter_count))
    anywhere = random.random((_ANYWHERE, encoder.parameter_count))
    best_first = np.argsort(-history.merits, kind="stable")[:_CENTRES]
    best = [history.trials[index].params for index in best_first if history.merits[index] > -np.inf]
    if not best:
        return anywhere
    # Squaring favours the better trials.
    ranks = (len(best) * random.random(_NEAR_THE_BEST) ** 2).astype(int)
    return np.vstack([anywhere, _moved(encoder.positions(best)[ranks], _STEP, random)])


def draw_closer(best_first: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A second round of positions, in shorter steps around the first round's best candidates."""
    centres = best_first[:_SECOND_ROUND_CENTRES]
    return _moved(centres[np.arange(_SECOND_ROUND) % len(centres)], _SECOND_ROUND_STEP, random)


def half_steps(position: np.ndarray) -> np.ndarray:
    """The positions at which one parameter has moved half way to either end of its range."""
    position = np.nan_to_num(position, nan=0.5)
    return np.vstack([position + np.diag(end - position) / 2 for end in (0, 1)])


def _moved(centres: np.ndarray, step: float, random: np.random.Generator) -> np.ndarray:
    """One random move away from each of the `centres`."""
    shape = centres.shape
    is_moved = random.random(shape) < random.uniform(*_MOVED_SHARE, (len(centres), 1))
    near = centres + np.where(is_moved, random.normal(0, step, shape), 0)
    # A parameter that the centre does not use is NaN, and a move may bring it into use.
    is_redrawn = np.isnan(near) | (random.random(shape) < _REDRAWN_SHARE)
    return _reflect(np.where(is_redrawn, random.random(shape), near))


def _reflect(positions: np.ndarray) -> np.ndarray:
    """Folds positions back into the space, from 0 to just below 1. Clipping would pile them up on its edges."""
    folded = np.abs((positions + 1) % 2 - 1)
    return np.asarray(np.minimum(folded, 1 - 1e-9))

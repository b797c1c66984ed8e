"""Which parameters decide the score.

Trials end after different numbers of epochs, so their scores are first made comparable:

    b[t]    a trial's best objective up to epoch t, with its sign such that higher is better
    g[t]    the median of b[t + 1] - b[t], over the trials that trained that far
    score   b[T] + g[T] + ... + g[M - 1], for a trial that was cut short at epoch T of M

A forest of extremely randomised trees then learns the scores' ranks from the points. A parameter's importance is the
mean decrease in impurity of its columns: one for an ordered parameter, and one for each value of any other.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from random import Random
from statistics import median
from typing import Any, NamedTuple

from cnntune.spec.base import Params, Payload
from cnntune.spec.language.space import Parameter, Space
from cnntune.spec.states import TrialState

FEWEST_TRIALS = 8
"""With fewer, any finding would mostly be chance."""
# These trade the time that fitting the forest takes against the noise in its shares.
_MOST_ROWS = 1500
_MOST_COPIES = 8
_TREES = 64


class TrialOutcome(NamedTuple):
    """What the analysis needs of one trial."""

    params: Params
    state: TrialState
    curve: Sequence[float]
    max_epochs: int


class Importance(Payload):
    """How much of the differences in score one parameter explains."""

    parameter: str
    share: float
    """The shares add up to 1."""
    trials: int
    """How many of the trials used the parameter."""


Scored = list[tuple[Params, float]]
"""Points with their scores. Higher is better."""


def comparable_scores(outcomes: Sequence[TrialOutcome], *, maximize: bool) -> Scored:
    """Each trial's point and score, as defined above. A diverged trial scores minus infinity."""
    sign = 1 if maximize else -1
    sound = [outcome for outcome in outcomes if outcome.curve and not outcome.state.broken]
    bests = [list(accumulate((sign * value for value in outcome.curve), max)) for outcome in sound]
    gains: list[list[float]] = [[] for _ in range(max(map(len, bests), default=1) - 1)]
    for best in bests:
        for epoch, (before, after) in enumerate(pairwise(best)):
            gains[epoch].append(after - before)
    median_gains = [median(each) for each in gains]
    scored = []
    for outcome, best in zip(sound, bests, strict=True):
        missed = []
        if outcome.state is not TrialState.COMPLETED:
            missed = median_gains[len(best) - 1 : outcome.max_epochs - 1]
        scored.append((outcome.params, best[-1] + sum(missed)))
    return scored + [(outcome.params, -math.inf) for outcome in outcomes if outcome.state is TrialState.DIVERGED]


def importances(space: Space, scored: Scored) -> list[Importance]:
    """Each varied parameter's importance, the largest first. Empty while there is too little to tell."""
    counts = Counter(name for params, _ in scored for name in params)
    scored = Random(0).sample(scored, min(len(scored), _MOST_ROWS))
    used = {each.name: [params[each.name] for params, _ in scored if each.name in params] for each in space.parameters}
    varied = [each for each in space.parameters if len(set(map(repr, used[each.name]))) > 1]
    if len(scored) < FEWEST_TRIALS or not varied or len({score for _, score in scored}) < 2:
        return []
    shares = _forest_shares(varied, used, scored)
    found = [Importance(parameter=name, share=share, trials=counts[name]) for name, share in shares.items()]
    if not any(shares.values()):
        return []
    return sorted(found, key=lambda each: -each.share)


def _forest_shares(parameters: list[Parameter], used: dict[str, list[Any]], scored: Scored) -> dict[str, float]:
    import numpy as np
    from scipy.stats import rankdata
    from sklearn.ensemble import ExtraTreesRegressor

    # Where a trial did not use a parameter, it gets other trials' values at random, in several copies of its row.
    # A mark for "unused" would give the parameter the credit that is due to the choice that switched it on.
    conditional = any(len(used[each.name]) < len(scored) for each in parameters)
    copies = 1
    if conditional:
        copies = min(_MOST_COPIES, _MOST_ROWS // len(scored))
    random = Random(0)
    blocks = []
    for parameter in parameters:
        values = [params.get(parameter.name, random.choice(used[parameter.name])) for params, _ in scored * copies]
        column = np.array([parameter.to_unit(value) for value in values])[:, None]
        if not parameter.ordered:
            column = column == np.unique(column)  # One-hot.
        blocks.append(column)
    # Ranks keep a few very bad trials from deciding everything.
    ranks = np.tile(rankdata([score for _, score in scored]), copies)
    # A leaf holds at least two trials, or a hundredth of them all.
    trials_in_a_leaf = max(2, len(scored) // 100)
    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=copies * trials_in_a_leaf, random_state=0)
    by_column = forest.fit(np.hstack(blocks), ranks).feature_importances_
    starts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    return {each.name: float(share) for each, share in zip(parameters, np.add.reduceat(by_column, starts), strict=True)}

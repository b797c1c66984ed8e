"""Which parameters decide the score, and which ranges look too narrow."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from random import Random
from statistics import median
from typing import Any, Literal, NamedTuple

from cnntune.spec.base import Params, Payload
from cnntune.spec.language.space import Parameter, Range, Space
from cnntune.spec.states import TrialState

FEWEST_TRIALS = 8
_MOST_ROWS = 1500
_MOST_COPIES = 8
_EDGE_WIDTH = 0.15
_BY_CHANCE = 0.03


class Outcome(NamedTuple):
    params: Params
    state: TrialState
    curve: Sequence[float]
    max_epochs: int


class Importance(Payload):
    parameter: str
    share: float
    """The shares add up to 1."""
    trials: int
    """How many of the trials used the parameter."""


class Edge(Payload):
    parameter: str
    side: Literal["lowest", "highest"]
    limit: float
    message: str


Scored = list[tuple[Params, float]]
"""Points with their scores. Higher is better."""


def comparable_scores(outcomes: Sequence[Outcome], *, maximize: bool) -> Scored:
    """A trial that was cut short gets the median gain that other trials made in each of the epochs it missed."""
    sign = 1 if maximize else -1
    sound = [outcome for outcome in outcomes if outcome.curve and not outcome.state.broken]
    bests = [list(accumulate((sign * value for value in outcome.curve), max)) for outcome in sound]
    gains: list[list[float]] = [[] for _ in range(max(map(len, bests), default=1) - 1)]
    for best in bests:
        for epoch, (before, after) in enumerate(pairwise(best)):
            gains[epoch].append(after - before)
    usual = [median(each) for each in gains]
    scored = []
    for outcome, best in zip(sound, bests, strict=True):
        missed = [] if outcome.state is TrialState.COMPLETED else usual[len(best) - 1 : outcome.max_epochs - 1]
        scored.append((outcome.params, best[-1] + sum(missed)))
    return scored + [(outcome.params, -math.inf) for outcome in outcomes if outcome.state is TrialState.DIVERGED]


def importances(space: Space, scored: Scored) -> list[Importance]:
    """Largest first. Empty while there is too little to tell."""
    counts = Counter(name for params, _ in scored for name in params)
    scored = Random(0).sample(scored, min(len(scored), _MOST_ROWS))
    used = {each.name: [params[each.name] for params, _ in scored if each.name in params] for each in space.parameters}
    varied = [each for each in space.parameters if len(set(map(repr, used[each.name]))) > 1]
    if len(scored) < FEWEST_TRIALS or not varied or len({score for _, score in scored}) < 2:
        return []
    shares = _forest_shares(varied, used, scored)
    found = [Importance(parameter=name, share=share, trials=counts[name]) for name, share in shares.items()]
    return sorted(found, key=lambda each: -each.share) if any(shares.values()) else []


def edges(space: Space, scored: Scored) -> list[Edge]:
    """Ranges at whose end the best trials gather more than chance explains."""
    ranked = [params for params, _ in sorted(scored, key=lambda each: -each[1])]
    best = ranked[: min(max(len(ranked) // 4, 4), 10)] if len(ranked) >= FEWEST_TRIALS else []
    if not best or len({score for _, score in scored}) < 2:
        return []
    ordered = (each for each in space.parameters if each.ordered and each.count not in (1, 2))
    return [edge for parameter in ordered if parameter.name in best[0] for edge in _edges_of(parameter, best)]


def _forest_shares(parameters: list[Parameter], used: dict[str, list[Any]], scored: Scored) -> dict[str, float]:
    import numpy as np
    from scipy.stats import rankdata
    from sklearn.ensemble import ExtraTreesRegressor

    # Where a trial did not use a parameter, it gets other trials' values at random, in several copies of its row.
    # A mark for "unused" would give the parameter the credit that is due to the choice that switched it on.
    conditional = any(len(used[each.name]) < len(scored) for each in parameters)
    copies = min(_MOST_COPIES, _MOST_ROWS // len(scored)) if conditional else 1
    random, blocks = Random(0), []
    for parameter in parameters:
        values = [params.get(parameter.name, random.choice(used[parameter.name])) for params, _ in scored * copies]
        column = np.array([parameter.to_unit(value) for value in values])[:, None]
        blocks.append(column if parameter.ordered else column == np.unique(column))
    # Ranks keep a few very bad trials from deciding everything.
    ranks = np.tile(rankdata([score for _, score in scored]), copies)
    forest = ExtraTreesRegressor(64, min_samples_leaf=copies * max(2, len(scored) // 100), random_state=0)
    by_column = forest.fit(np.hstack(blocks), ranks).feature_importances_
    starts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    return {each.name: float(share) for each, share in zip(parameters, np.add.reduceat(by_column, starts), strict=True)}


def _edges_of(parameter: Parameter, best: list[Params]) -> Iterator[Edge]:
    positions = [parameter.to_unit(params[parameter.name]) for params in best if parameter.name in params]
    width = max(_EDGE_WIDTH, 1 / (parameter.count or math.inf))
    sides: dict[Literal["lowest", "highest"], int] = {"lowest": 0, "highest": 1}
    for side, end in sides.items():
        limit = parameter.from_unit(end)
        near = [abs(position - end) < width for position in positions]
        if near[0] and _chance(sum(near), len(near), width) < _BY_CHANCE and not _is_floor(parameter, limit, end):
            message = (
                f"{sum(near)} of the {len(near)} best trials have {parameter.name} at or near its {side} value, "
                f"{limit:g}. Try a range that goes {'higher' if end else 'lower'}."
            )
            yield Edge(parameter=parameter.name, side=side, limit=limit, message=message)


def _is_floor(parameter: Parameter, limit: float, end: int) -> bool:
    """No rate is below 0, and no count below 1."""
    whole = isinstance(parameter.step if isinstance(parameter, Range) else limit, int)
    return end == 0 and (limit == 0 or (whole and limit == 1))


def _chance(hits: int, draws: int, share: float) -> float:
    return sum(math.comb(draws, k) * share**k * (1 - share) ** (draws - k) for k in range(hits, draws + 1))

"""Which ranges look too narrow, and which reach into values at which training diverges.

A value's position runs from 0 to 1 along its parameter's range, and its distance is that to one end. Each end is tested
against the hypothesis that the parameter has no effect:

    Diverges    Of n trials d diverged, among them all the m nearest to the end. By chance: C(d, m) / C(n, m).
    Too narrow  Of the r best trials h lie near the end, the very best among them. If "near" covers a share p of the
        part that trains, the chance is the binomial tail P(X >= h) for X ~ B(r, p).

A range is not too narrow if scores fall towards its end. One sign of that is the Mann-Kendall test of k scores:

    S = sum over i < j of sign(score[j] - score[i]),    variance(S) = k (k - 1) (2 k + 5) / 18
"""

import math
from collections.abc import Iterator
from itertools import combinations
from statistics import median
from typing import Literal, NamedTuple

from cnntune.api.report.importance import FEWEST_TRIALS, Scored
from cnntune.spec.base import Params, Payload
from cnntune.spec.language.space import Parameter, Range, Space

End = Literal["lowest", "highest"]

_ENDS: dict[End, int] = {"lowest": 0, "highest": 1}
# The next three are judgements. Each trades hints that are missed against hints that are false.
_EDGE_WIDTH = 0.15
"""The share of a range that counts as near an end."""
_SIGNIFICANCE = 0.03
_FEWEST_NEIGHBOURS = 3
_FEWEST_BEST = 4
_MOST_BEST = 10
"""The best trials are the top quarter, within these bounds."""
_MOST_COMPARED = 100
"""The Mann-Kendall test compares all pairs, so it takes a sample of a longer list."""
_Z_AT_5_PERCENT = 1.645
"""The normal distribution's one-sided critical value."""


class Edge(Payload):
    """A hint about one end of a parameter's range."""

    parameter: str
    side: End
    limit: float
    """The end of the range or, where it diverges, the first value that did."""
    diverges: bool = False
    message: str


class _PlacedTrial(NamedTuple):
    """A trial, with its distance from one end of a parameter's range."""

    distance: float
    score: float
    value: float


def edges(space: Space, scored: Scored) -> list[Edge]:
    """Ends of ranges at which the best trials, or the diverged ones, gather more than chance explains."""
    if len(scored) < FEWEST_TRIALS or len({score for _, score in scored}) < 2:
        return []
    best_count = min(max(len(scored) // 4, _FEWEST_BEST), _MOST_BEST)
    ranked = sorted(scored, key=lambda each: -each[1])[:best_count]
    best = [params for params, score in ranked if score > -math.inf]
    return [edge for each in space.parameters if each.ordered for edge in _edges_of(each, scored, best)]


def _edges_of(parameter: Parameter, scored: Scored, best: list[Params]) -> Iterator[Edge]:
    values = [(params[parameter.name], score) for params, score in scored if parameter.name in params]
    from_each_end = {
        side: sorted(_PlacedTrial(abs(parameter.to_unit(value) - end), score, value) for value, score in values)
        for side, end in _ENDS.items()
    }
    diverged = {side: _diverged_at_end(trials) for side, trials in from_each_end.items()}
    # What is near an end is judged within the part of the range that trains.
    usable = 1 - sum(trials[-1].distance for trials in diverged.values() if trials)
    width = max(_EDGE_WIDTH * usable, 1 / (parameter.count or math.inf))
    for side, end in _ENDS.items():
        if diverged[side]:
            yield _divergence(parameter, side, diverged[side])
            continue
        if parameter.name not in best[0] or parameter.count in (1, 2) or _falls_towards_end(from_each_end[side]):
            continue
        positions = [parameter.to_unit(params[parameter.name]) for params in best if parameter.name in params]
        near = [abs(position - end) < width for position in positions]
        limit = parameter.from_unit(end)
        gathered = near[0] and _binomial_tail(sum(near), len(near), min(width / usable, 1)) < _SIGNIFICANCE
        if gathered and not _is_floor(parameter, limit, end):
            yield _too_narrow(parameter, side, limit, near)


def _diverged_at_end(trials: list[_PlacedTrial]) -> list[_PlacedTrial]:
    """The diverged trials beyond the last sound one, if so many would hardly lie there by chance."""
    sound = next((trial.distance for trial in trials if trial.score > -math.inf), None)
    if sound is None:
        return []
    beyond = [trial for trial in trials if trial.distance < sound]
    in_all = sum(trial.score == -math.inf for trial in trials)
    chance = math.comb(in_all, len(beyond)) / math.comb(len(trials), len(beyond))
    if chance < _SIGNIFICANCE / 2 and len(beyond) > 1:
        return beyond
    return []


def _falls_towards_end(trials: list[_PlacedTrial]) -> bool:
    """Whether the trials beyond the best one get worse in order, or mostly do worse than its inner neighbours."""
    peak = max(trials, key=lambda trial: trial.score).distance
    outer = [trial.score for trial in trials if trial.distance < peak]
    inner = [trial.score for trial in trials if trial.distance >= peak and trial.score > -math.inf]
    neighbours = sorted(inner[: max(len(outer), _FEWEST_NEIGHBOURS)])
    if not outer or not neighbours:
        return False
    lower_quartile = neighbours[len(neighbours) // 4]
    return _rises(outer) or median(outer) < lower_quartile


def _rises(scores: list[float]) -> bool:
    """The one-sided Mann-Kendall test at 5%, on an evenly spaced sample."""
    sample = scores[:: len(scores) // _MOST_COMPARED + 1]
    pairs = list(combinations(sample, 2))
    rises = sum(later > earlier for earlier, later in pairs)
    falls = sum(later < earlier for earlier, later in pairs)
    count = len(sample)
    variance = count * (count - 1) * (2 * count + 5) / 18
    return rises - falls > _Z_AT_5_PERCENT * math.sqrt(variance)


def _divergence(parameter: Parameter, side: End, trials: list[_PlacedTrial]) -> Edge:
    first = trials[-1].value
    if side == "highest":
        beyond, mend = "more", "below"
    else:
        beyond, mend = "less", "above"
    message = f"All {len(trials)} trials with {parameter.name} of {first:.3g} or {beyond} diverged."
    return Edge(parameter=parameter.name, side=side, limit=first, diverges=True, message=f"{message} Stay {mend} that.")


def _too_narrow(parameter: Parameter, side: End, limit: float, near: list[bool]) -> Edge:
    further = "higher" if side == "highest" else "lower"
    message = (
        f"{sum(near)} of the {len(near)} best trials have {parameter.name} at or near its {side} value, "
        f"{limit:g}. Try a range that goes {further}."
    )
    return Edge(parameter=parameter.name, side=side, limit=limit, message=message)


def _is_floor(parameter: Parameter, limit: float, end: int) -> bool:
    """Whether a range could not go lower: no rate is below 0, and no count below 1."""
    unit = parameter.step if isinstance(parameter, Range) else limit
    whole = isinstance(unit, int)
    return end == 0 and (limit == 0 or (whole and limit == 1))


def _binomial_tail(hits: int, draws: int, share: float) -> float:
    """The chance of `hits` or more in `draws`, where each hits with the chance `share`."""
    return sum(math.comb(draws, k) * share**k * (1 - share) ** (draws - k) for k in range(hits, draws + 1))

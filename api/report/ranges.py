"""Which ranges look too narrow, and which reach into values at which training diverges."""

import math
from collections.abc import Iterator
from itertools import combinations
from statistics import median
from typing import Literal, NamedTuple

from cnntune.api.report.importance import FEWEST_TRIALS, Scored
from cnntune.spec.base import Params, Payload
from cnntune.spec.language.space import Parameter, Range, Space

Side = Literal["lowest", "highest"]

_ENDS: dict[Side, int] = {"lowest": 0, "highest": 1}
_EDGE_WIDTH = 0.15
_BY_CHANCE = 0.03
_FEWEST_NEIGHBOURS = 3
_MOST_COMPARED = 100


class Edge(Payload):
    parameter: str
    side: Side
    limit: float
    """The end of the range or, where it diverges, the first value that did."""
    diverges: bool = False
    message: str


class _Seen(NamedTuple):
    """A trial, seen from one end of a parameter's range."""

    distance: float
    score: float
    value: float


def edges(space: Space, scored: Scored) -> list[Edge]:
    """Ends of ranges at which the best trials, or the diverged ones, gather more than chance explains."""
    if len(scored) < FEWEST_TRIALS or len({score for _, score in scored}) < 2:
        return []
    ranked = sorted(scored, key=lambda each: -each[1])[: min(max(len(scored) // 4, 4), 10)]
    best = [params for params, score in ranked if score > -math.inf]
    return [edge for each in space.parameters if each.ordered for edge in _edges_of(each, scored, best)]


def _edges_of(parameter: Parameter, scored: Scored, best: list[Params]) -> Iterator[Edge]:
    values = [(params[parameter.name], score) for params, score in scored if parameter.name in params]
    from_each_end = {
        side: sorted(_Seen(abs(parameter.to_unit(value) - end), score, value) for value, score in values)
        for side, end in _ENDS.items()
    }
    diverged = {side: _diverged_at_end(trials) for side, trials in from_each_end.items()}
    # What is near an end is judged within the part of the range that trains.
    usable = 1 - sum(trials[-1].distance for trials in diverged.values() if trials)
    width = max(_EDGE_WIDTH * usable, 1 / (parameter.count or math.inf))
    for side, end in _ENDS.items():
        if trials := diverged[side]:
            yield _divergence(parameter, side, trials)
        elif (
            parameter.name in best[0] and parameter.count not in (1, 2) and not _falls_towards_end(from_each_end[side])
        ):
            positions = [parameter.to_unit(params[parameter.name]) for params in best if parameter.name in params]
            near, limit = [abs(position - end) < width for position in positions], parameter.from_unit(end)
            gathered = near[0] and _chance(sum(near), len(near), min(width / usable, 1)) < _BY_CHANCE
            if gathered and not _is_floor(parameter, limit, end):
                yield _too_narrow(parameter, side, limit, near)


def _diverged_at_end(trials: list[_Seen]) -> list[_Seen]:
    """The trials beyond the last sound one, if so many would hardly lie there by chance."""
    sound = next((trial.distance for trial in trials if trial.score > -math.inf), None)
    beyond = [] if sound is None else [trial for trial in trials if trial.distance < sound]
    in_all = sum(trial.score == -math.inf for trial in trials)
    chance = math.comb(in_all, len(beyond)) / math.comb(len(trials), len(beyond))
    return beyond if chance < _BY_CHANCE / 2 and len(beyond) > 1 else []


def _falls_towards_end(trials: list[_Seen]) -> bool:
    """Whether the trials beyond the best one get worse in order, or mostly do worse than its inner neighbours."""
    peak = max(trials, key=lambda trial: trial.score).distance
    outer = [trial.score for trial in trials if trial.distance < peak]
    inner = [trial.score for trial in trials if trial.distance >= peak and trial.score > -math.inf]
    neighbours = sorted(inner[: max(len(outer), _FEWEST_NEIGHBOURS)])
    return bool(outer and neighbours) and (_rises(outer) or median(outer) < neighbours[len(neighbours) // 4])


def _rises(scores: list[float]) -> bool:
    """The Mann-Kendall test at 5%, on an even sample."""
    sample = scores[:: len(scores) // _MOST_COMPARED + 1]
    count, rises = len(sample), sum((later > earlier) - (later < earlier) for earlier, later in combinations(sample, 2))
    return rises > 1.645 * math.sqrt(count * (count - 1) * (2 * count + 5) / 18)


def _divergence(parameter: Parameter, side: Side, trials: list[_Seen]) -> Edge:
    first, beyond, mend = trials[-1].value, *(("more", "below") if side == "highest" else ("less", "above"))
    message = f"All {len(trials)} trials with {parameter.name} of {first:.3g} or {beyond} diverged."
    return Edge(parameter=parameter.name, side=side, limit=first, diverges=True, message=f"{message} Stay {mend} that.")


def _too_narrow(parameter: Parameter, side: Side, limit: float, near: list[bool]) -> Edge:
    message = (
        f"{sum(near)} of the {len(near)} best trials have {parameter.name} at or near its {side} value, "
        f"{limit:g}. Try a range that goes {'higher' if side == 'highest' else 'lower'}."
    )
    return Edge(parameter=parameter.name, side=side, limit=limit, message=message)


def _is_floor(parameter: Parameter, limit: float, end: int) -> bool:
    """No rate is below 0, and no count below 1."""
    whole = isinstance(parameter.step if isinstance(parameter, Range) else limit, int)
    return end == 0 and (limit == 0 or (whole and limit == 1))


def _chance(hits: int, draws: int, share: float) -> float:
    return sum(math.comb(draws, k) * share**k * (1 - share) ** (draws - k) for k in range(hits, draws + 1))

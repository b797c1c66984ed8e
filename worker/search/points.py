"""Finds points that may start: feasible, and not yet tried."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from random import Random
from typing import TypeVar

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter, Space, point_key
from cnntune.worker.search.policy import Problem, Situation

Item = TypeVar("Item")

_DRAWS = 1_000
_LONGEST_LISTING = 100_000
_LONGEST_HUNT_SECONDS = 10
"""Of this thread's CPU time, for each way of seeking a point: a large model is slow to size."""


def while_in_time(items: Iterable[Item]) -> Iterator[Item]:
    """The items, until working through them has taken too long for a part of one decision."""
    deadline = time.thread_time() + _LONGEST_HUNT_SECONDS
    return takewhile(lambda _: time.thread_time() < deadline, items)


def seeded(problem: Problem, situation: Situation) -> Random:
    """The random numbers for choosing the next trial. Neighbouring seeds share nothing."""
    return Random(f"{problem.seed}/{len(situation.trials)}/{situation.salt}")


def mutate(space: Space, params: Params, random: Random, rate: float, spread: float = 0.2) -> Params:
    """A point near `params`: each parameter moves with probability `rate`."""

    def choose(parameter: Parameter) -> object:
        if parameter.name not in params:
            return parameter.from_unit(random.random())
        if random.random() >= rate:
            return params[parameter.name]
        if not parameter.ordered:
            return parameter.from_unit(random.random())
        step = random.gauss(0, max(spread, 1 / parameter.count if parameter.count else 0))
        return parameter.from_unit(min(max(parameter.to_unit(params[parameter.name]) + step, 0), 1))

    return space.point(choose)


class Points:
    """Knows which of a search's points are taken. Call `update` before each decision."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._keys: set[str] = set()
        self._tried: list[Params] = []
        self._exhausted_at: int | None = None

    def update(self, situation: Situation) -> None:
        # Trials are only ever appended, and their points never change.
        for trial in situation.trials[len(self._tried) :]:
            self._tried.append(trial.params)
            self._keys.add(point_key(trial.params))

    def is_tried(self, params: Params) -> bool:
        return point_key(params) in self._keys

    def is_open(self, params: Params) -> bool:
        return not self.is_tried(params) and self._problem.estimate(params) is not None

    def first_open(self, candidates: Iterable[Params]) -> Params | None:
        return next(filter(self.is_open, while_in_time(candidates)), None)

    def draw(self, random: Random) -> Params | None:
        """A random open point, however rare they are. None when the space is exhausted."""
        if self._exhausted_at == len(self._tried):
            return None
        space = self._problem.space
        listed = _DRAWS if self._problem.costly_estimates else _LONGEST_LISTING
        for candidates in (
            (space.sample(random) for _ in range(_DRAWS)),
            _neighbours(space, self._tried, random),
            (_skewed(space, random) for _ in range(_DRAWS)),
            islice(space.points(), len(self._tried) + listed),
        ):
            if (found := self.first_open(candidates)) is not None:
                return found
        self._exhausted_at = len(self._tried)
        return None

    def sample(self, random: Random, count: int) -> list[Params]:
        """About `count` random open points, or fewer where they are slow to find."""
        drawn = (self.draw(random) for _ in while_in_time(range(3 if self._problem.costly_estimates else count)))
        return [params for params in drawn if params is not None]


def _neighbours(space: Space, tried: Sequence[Params], random: Random) -> Iterator[Params]:
    for _ in range(_DRAWS if tried else 0):
        yield mutate(space, random.choice(tried), random, rate=2 / max(len(space.parameters), 2))


def _skewed(space: Space, random: Random) -> Params:
    """Leans to low values, since limits mostly rule out large models."""
    power = random.uniform(1, 8)
    return space.point(lambda parameter: parameter.from_unit(random.random() ** power))

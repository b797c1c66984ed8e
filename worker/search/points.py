"""Finds *open* points, which are those that may start: feasible, and not yet tried."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from random import Random
from typing import Any, TypeVar

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter, Space, point_key
from cnntune.worker.search.policy import Problem, Situation

Item = TypeVar("Item")

# These bound the work of one decision. Higher values miss fewer of a space's rare feasible points.
_DRAWS = 1_000
_LONGEST_LISTING = 100_000
_LONGEST_HUNT_SECONDS = 10
"""This thread's CPU time for each way of seeking a point: a large model is slow to size."""
_COSTLY_SAMPLE = 3
"""The size of a sample where each point costs a Keras build."""

_MUTATION_SPREAD = 0.2
"""The standard deviation of a mutation, as a share of the parameter's range."""
_NEIGHBOUR_MUTATIONS = 2
"""In how many parameters a neighbour differs from a tried point, on average."""
_STRONGEST_SKEW = 8
"""The highest power to which a uniform position is raised, to push it towards 0."""


def while_in_time(items: Iterable[Item]) -> Iterator[Item]:
    """Yields the items, and stops early once the caller has spent `_LONGEST_HUNT_SECONDS` on them."""
    deadline = time.thread_time() + _LONGEST_HUNT_SECONDS
    return takewhile(lambda _: time.thread_time() < deadline, items)


def seeded(problem: Problem, situation: Situation) -> Random:
    """The random numbers for choosing the next trial. Neighbouring seeds share nothing."""
    return Random(f"{problem.seed}/{len(situation.trials)}/{situation.salt}")


def mutate(space: Space, params: Params, random: Random, rate: float) -> Params:
    """A point near `params`: each parameter moves with probability `rate`."""

    def choose(parameter: Parameter) -> object:
        if parameter.name not in params:
            return parameter.from_unit(random.random())
        if random.random() >= rate:
            return params[parameter.name]
        if not parameter.ordered:
            return parameter.from_unit(random.random())
        return perturb(parameter, params[parameter.name], random, _MUTATION_SPREAD)

    return space.point(choose)


def mutation_rate(space: Space, mutations: float) -> float:
    """The `rate` at which `mutate` moves about so many parameters."""
    return mutations / max(len(space.parameters), 2)


def perturb(parameter: Parameter, value: Any, random: Random, spread: float) -> object:
    """Moves an ordered parameter's value by a Gaussian step, whose deviation is the share `spread` of its range."""
    if parameter.count:
        # A step below the gap between two values would seldom change anything.
        spread = max(spread, 1 / parameter.count)
    position = parameter.to_unit(value) + random.gauss(0, spread)
    return parameter.from_unit(min(max(position, 0), 1))


class Points:
    """A record of the points that a search has tried, which finds open ones. Call `update` before each decision."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._keys: set[str] = set()
        self._tried: list[Params] = []
        self._exhausted_at: int | None = None
        """How many points had been tried when `draw` last found none. It does not seek again until that changes."""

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
        listed = _LONGEST_LISTING
        if self._problem.costly_estimates:
            listed = _DRAWS
        # Each of these is lazy, and is only worked through if those before it found nothing.
        anywhere = (space.sample(random) for _ in range(_DRAWS))
        near_tried = _neighbours(space, self._tried, random)
        low_values = (_skewed(space, random) for _ in range(_DRAWS))
        in_order = islice(space.points(), len(self._tried) + listed)
        for candidates in (anywhere, near_tried, low_values, in_order):
            found = self.first_open(candidates)
            if found is not None:
                return found
        self._exhausted_at = len(self._tried)
        return None

    def sample(self, random: Random, count: int) -> list[Params]:
        """About `count` random open points, or fewer where they are slow to find."""
        if self._problem.costly_estimates:
            count = _COSTLY_SAMPLE
        drawn = (self.draw(random) for _ in while_in_time(range(count)))
        return [params for params in drawn if params is not None]


def _neighbours(space: Space, tried: Sequence[Params], random: Random) -> Iterator[Params]:
    """Mutations of tried points. Those were feasible, so their neighbours often are."""
    if not tried:
        return
    for _ in range(_DRAWS):
        yield mutate(space, random.choice(tried), random, mutation_rate(space, _NEIGHBOUR_MUTATIONS))


def _skewed(space: Space, random: Random) -> Params:
    """A random point that leans to low values, since limits mostly rule out large models."""
    power = random.uniform(1, _STRONGEST_SKEW)
    return space.point(lambda parameter: parameter.from_unit(random.random() ** power))

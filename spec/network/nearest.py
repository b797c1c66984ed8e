"""Finds the point of a space that comes nearest to the search's limits, and says what it would take."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cnntune.spec.base import Params
from cnntune.spec.errors import ImpossiblePointError
from cnntune.spec.footprint import ModelSize
from cnntune.spec.plan import SearchPlan

_ROUNDS = 6
"""The most passes over the parameters. With `_MOST_PARAMETERS`, it bounds the time for an answer."""
_POSITIONS = (0.0, 0.12, 0.25, 0.5, 1.0)
"""Where each parameter is tried. Its first value may switch something off, so the next few count too."""
_MOST_PARAMETERS = 60


def size_at(plan: SearchPlan, params: Params) -> ModelSize:
    """A point's size, for a spec that runs no code. Raises ImpossiblePointError where the shapes do not work out."""
    plan.blueprint(params)
    size = plan.size(params, lambda _: None)
    assert size is not None
    return size


def excess(plan: SearchPlan, size: ModelSize) -> float:
    """How many times over its tightest limit a model is. Up to 1, it is within them all."""
    return max(amount / most for amount, most in plan.limited_amounts(size).values())


def nearest_point(plan: SearchPlan, start: Params) -> Params:
    """Lowers the `excess` from `start` by coordinate descent: one parameter at a time."""
    best = start
    least = excess(plan, size_at(plan, start))
    for _ in range(_ROUNDS):
        before = least
        for name in list(best)[:_MOST_PARAMETERS]:
            for params in list(_varied(plan, best, name)):
                with suppress(ImpossiblePointError):
                    own = excess(plan, size_at(plan, params))
                    if own < least:
                        best, least = params, own
        if least == before:
            break
    return best


def nearest_limits(plan: SearchPlan, sizes: Iterable[ModelSize]) -> str:
    """The limits that would let the nearest of these models in, such as "deploy.max_megabytes: 0.34"."""
    amounts = plan.limited_amounts(min(sizes, key=lambda size: excess(plan, size)))
    return " and ".join(f"{key}: {_rounded_up(amount)}" for key, (amount, most) in amounts.items() if amount > most)


def _varied(plan: SearchPlan, params: Params, name: str) -> Iterator[Params]:
    """The point with the named parameter at each of `_POSITIONS`."""
    [parameter] = (each for each in plan.space.parameters if each.name == name)
    for position in _POSITIONS:
        yield _completed(plan, params | {name: parameter.from_unit(position)})


def _completed(plan: SearchPlan, wanted: Params) -> Params:
    """A changed value may switch other parameters on. Those take their lowest values."""
    return plan.space.point(lambda parameter: wanted.get(parameter.name, parameter.from_unit(0.0)))


def _rounded_up(amount: float) -> str:
    """A count stays exact. Anything else gets two digits."""
    if isinstance(amount, int):
        return str(amount)
    unit = 10.0 ** (math.floor(math.log10(amount)) - 1)
    return f"{math.ceil(amount / unit) * unit:g}"

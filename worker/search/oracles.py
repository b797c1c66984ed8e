"""Lets KerasTuner's oracles search our spaces.

An oracle sees one unit interval for each parameter, and `Space` turns positions into values. That keeps KerasTuner's
own rounding, conditions and types out of the way. Oracles are built afresh for each decision, and only their
`populate_space` is called: the rest of their interface writes files and holds locks.
"""

from random import Random
from typing import Any

import keras_tuner

from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Problem, Situation

OBJECTIVE = keras_tuner.Objective("merit", "max")
_SEEDS = 2**31


def unit_space(space: Space) -> Any:
    hyperparameters = keras_tuner.HyperParameters()
    # Oracles mistake a point with no values for no point.
    for index in range(max(len(space.parameters), 1)):
        hyperparameters.Float(str(index), 0, 1)
    return hyperparameters


def to_params(space: Space, positions: dict[str, float]) -> Params:
    by_name = {parameter.name: positions[str(index)] for index, parameter in enumerate(space.parameters)}
    return space.point(lambda parameter: parameter.from_unit(float(by_name[parameter.name])))


def oracle_seed(seed: object) -> int:
    """Never 0, which an oracle takes as no seed, and far from its neighbours', whose streams would overlap."""
    return Random(str(seed)).randrange(1, _SEEDS)


def restore_draws(oracle: Any, problem: Problem, situation: Situation, points: Points) -> None:
    """Makes the oracle draw on from where the last trial left its stream, and pass over points that cannot start."""
    cursors = (trial.note["cursor"] for trial in reversed(situation.trials) if "cursor" in trial.note)
    if situation.salt:
        oracle._seed_state = seeded(problem, situation).randrange(1, _SEEDS)
    else:
        oracle._seed_state = next(cursors, oracle_seed(problem.seed))
    oracle._duplicate = lambda positions: not points.is_open(to_params(problem.space, positions))


def cursor(oracle: Any) -> int:
    return int(oracle._seed_state)

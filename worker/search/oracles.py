"""Lets KerasTuner's oracles search our spaces. No other policy module touches KerasTuner's private names.

An oracle sees one unit interval for each parameter, and `Space` turns positions into values. That keeps KerasTuner's
own rounding, conditions and types out of the way. Oracles are built afresh for each decision, and only their
`populate_space` is called: the rest of their interface writes files and holds locks.

KerasTuner has no public way to give an oracle its state, so these private names are used:

_seed_state        set, read    The random stream goes on where the last trial left it, on whichever worker.
_duplicate         replaced     Draws pass over points that are tried or infeasible, which the oracle cannot know.
_vectorize_trials  overridden   The Gaussian process is fitted to ranks, and to trials that the oracle never saw.
_brackets          set          Hyperband promotes within a bracket that was rebuilt from the trials' notes.
_current_bracket   set          Hyperband opens no bracket of its own, of which no note would tell.
_get_num_brackets  called       The schedule is KerasTuner's own: the number of brackets,
_get_size          called       the trials in a round,
_get_epochs        called       and the epoch at which a round ends.

The library's version is pinned, and `tests/search/test_oracles.py` fails if one of these changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple

import keras_tuner
import numpy as np
from keras_tuner.oracles import BayesianOptimizationOracle, HyperbandOracle, RandomSearchOracle

from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Problem, Situation

OBJECTIVE = keras_tuner.Objective("merit", "max")
CURSOR = "cursor"
"""The key of a trial's note that holds the state of the random stream after its point was drawn."""
_SEEDS = 2**31
_UNUSED_SEED = 1
"""For oracles whose stream `restore_draws` sets. With no seed, one would draw from Python's global stream."""


def unit_space(space: Space) -> Any:
    """KerasTuner's `HyperParameters` with a position from 0 to 1 for each parameter, named by its index."""
    hyperparameters = keras_tuner.HyperParameters()
    # Oracles mistake a point with no values for no point.
    for index in range(max(len(space.parameters), 1)):
        hyperparameters.Float(str(index), 0, 1)
    return hyperparameters


def to_params(space: Space, positions: dict[str, float]) -> Params:
    """The point at the positions that an oracle chose in `unit_space`."""
    by_name = {parameter.name: positions[str(index)] for index, parameter in enumerate(space.parameters)}
    return space.point(lambda parameter: parameter.from_unit(float(by_name[parameter.name])))


def oracle_seed(seed: object) -> int:
    """A seed for an oracle: never 0, which means no seed, and far from its neighbours', whose streams would overlap."""
    return Random(str(seed)).randrange(1, _SEEDS)


def restore_draws(oracle: Any, problem: Problem, situation: Situation, points: Points) -> None:
    """Makes the oracle draw on from where the last trial left its stream, and pass over points that cannot start."""
    if situation.salt:
        oracle._seed_state = seeded(problem, situation).randrange(1, _SEEDS)
    else:
        cursors = (trial.note[CURSOR] for trial in reversed(situation.trials) if CURSOR in trial.note)
        oracle._seed_state = next(cursors, oracle_seed(problem.seed))
    oracle._duplicate = lambda positions: not points.is_open(to_params(problem.space, positions))


def cursor(oracle: Any) -> int:
    """The state of the oracle's random stream, to be stored under `CURSOR`."""
    return int(oracle._seed_state)


def random_oracle(space: Space) -> Any:
    return RandomSearchOracle(OBJECTIVE, seed=_UNUSED_SEED, hyperparameters=unit_space(space))


class BayesianOracle(BayesianOptimizationOracle):
    """KerasTuner's Gaussian-process oracle, fitted to the arrays in `observed` in place of trials of its own."""

    observed: tuple[np.ndarray, np.ndarray]
    """A row of positions for each trial, and each one's loss."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(OBJECTIVE, num_initial_points=1, seed=seed, hyperparameters=unit_space(space))
        # The oracle draws at random until it counts `num_initial_points` completed trials.
        self.trials = {"any": SimpleNamespace(status="COMPLETED")}

    def _vectorize_trials(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observed


class HyperbandSchedule:
    """KerasTuner's schedule. A bracket's `depth` is how often it cuts its trials down, so it has depth + 1 rounds."""

    def __init__(self, max_epochs: int) -> None:
        self.max_epochs = max_epochs
        self._oracle = HyperbandOracle(OBJECTIVE, max_epochs, seed=_UNUSED_SEED)
        self.bracket_count: int = self._oracle._get_num_brackets()

    def first_round_size(self, depth: int) -> int:
        return int(self._oracle._get_size(depth, 0))

    def last_epoch(self, depth: int, round_index: int) -> int:
        return int(self._oracle._get_epochs(depth, round_index))


@dataclass
class RoundEntry:
    """One trial in one round of Hyperband, with the attributes that the oracle reads of its own trials."""

    trial_id: str
    status: str = "COMPLETED"
    score: float = -math.inf
    hyperparameters: Any = field(default_factory=lambda: SimpleNamespace(values={}))


class NewPoint(NamedTuple):
    """Hyperband's wish for another trial in the first round."""

    positions: dict[str, float] | None
    """None if the oracle's draws found no open point."""


class Promotion(NamedTuple):
    """Hyperband's wish to move the trial of an entry on to the round `round_index`."""

    trial_id: str
    round_index: int


class BracketOracle(HyperbandOracle):
    """KerasTuner's Hyperband oracle, holding one bracket and never opening another."""

    def __init__(self, schedule: HyperbandSchedule, depth: int, hyperparameters: Any) -> None:
        super().__init__(OBJECTIVE, schedule.max_epochs, seed=_UNUSED_SEED, hyperparameters=hyperparameters)
        self._first_round_size = schedule.first_round_size(depth)
        self._rounds: list[list[dict[str, str | None]]] = [[] for _ in range(depth + 1)]
        self._brackets = [{"bracket_num": depth, "rounds": self._rounds}]
        # Bracket 0 is the oracle's last.
        self._current_bracket = 0

    def add_trial(self, entries: Sequence[RoundEntry]) -> None:
        """Adds a trial, with its entry in each round that it has entered, from the first."""
        past_id = None
        for index, entry in enumerate(entries):
            self.trials[entry.trial_id] = entry
            self._rounds[index].append({"past_id": past_id, "id": entry.trial_id})
            past_id = entry.trial_id

    def close(self) -> None:
        """Fills the first round with entries that rank last, since the oracle promotes only from a full round."""
        for place in range(len(self._rounds[0]), self._first_round_size):
            self.add_trial([RoundEntry(f"empty-{place}")])

    def ask(self) -> NewPoint | Promotion | None:
        """The bracket's next step, or None while it has none. Asking again passes over a promotion."""
        is_filling = len(self._rounds[0]) < self._first_round_size
        trial_id = f"asked-{len(self.trials)}"
        values = self.populate_space(trial_id).get("values")
        if is_filling:
            return NewPoint(values)
        if not values:
            return None
        # The oracle has given the promoted trial a place in its new round. If it is passed over, it ranks last there.
        self.trials[trial_id] = RoundEntry(trial_id)
        return Promotion(values["tuner/trial_id"], values["tuner/round"])

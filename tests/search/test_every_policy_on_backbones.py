"""What `test_every_policy.py` asks of every algorithm, in a space of backbones. There `auto` has its own model."""

import json
from dataclasses import replace

import pytest

from benchmarks.replay_clock import Run, Simulation
from cnntune.spec.language.space import point_key
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Situation, TrialSnapshot
from cnntune.worker.search.registry import policy_for
from tests.backbones.worlds import World
from tests.search.tasks import ALGORITHMS, points

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("algorithm", ALGORITHMS)]


def world_of(algorithm, backbone=None, **settings):
    """With no `backbone`, the default space for photos."""
    sections = {"search": {"algorithm": algorithm}}
    if backbone:
        sections["model"] = {"backbone": backbone}
    return World(**{"minutes": None, "sections": sections} | settings)


def has_full_length(world):
    return len(world.winner().curve) == world.estimate(world.winner().params).epochs


@pytest.mark.parametrize(("workers", "trials"), [(1, 1), (2, 2), (3, 12)])
def test_uses_the_trial_budget_and_the_winner_gets_its_full_length(algorithm, workers, trials):
    world = world_of(algorithm, workers=workers)
    result = world.search(max_trials=trials)
    assert (len(result.trials), result.stop_reason) == (trials, "max_trials")
    assert has_full_length(world)
    json.dumps([[trial.params, trial.note, trial.until_epoch] for trial in result.trials], allow_nan=False)


def test_exhausts_a_small_space_whatever_its_names(algorithm):
    backbone = {"name": "resnet18", "resolution": {"values": [64, 128], "name": "a"}, "zoom": {"values": [1, 2]}}
    result = world_of(algorithm, backbone).search(max_trials=9)
    assert (len(result.trials), result.stop_reason) == (4, "exhausted")


def test_a_space_with_no_parameters(algorithm):
    result = world_of(algorithm, {"name": "resnet18", "resolution": 64}).search(max_trials=5)
    assert (len(result.trials), result.stop_reason) == (1, "exhausted")


def test_finishes_when_every_trial_breaks(algorithm):
    world = world_of(algorithm)
    world.run = lambda _: Run([], [2.0], TrialState.OUT_OF_MEMORY)
    result = world.search(max_trials=6)
    assert (len(result.trials), result.stop_reason) == (6, "max_trials")


def test_trials_that_the_user_started_or_stopped(algorithm):
    earlier = points(world_of(algorithm).search(max_trials=2))
    states = TrialState.STOPPED, TrialState.CANCELLED
    trials = [TrialSnapshot(place + 1, earlier[place], state, [], 0, 0, 1) for place, state in enumerate(states)]
    world = world_of(algorithm)
    assert len(world.search(max_trials=5, trials=trials).trials) == 5
    assert has_full_length(world)


def test_an_extended_search_goes_on(algorithm):
    world = world_of(algorithm)
    result = world.search(max_trials=3)
    result.max_trials = 6
    assert len(result.run().trials) == 6
    assert has_full_length(world)


def test_a_fresh_policy_decides_as_a_kept_one(algorithm):
    kept, world = world_of(algorithm, minutes=1).search().trials, world_of(algorithm, minutes=1)

    class Forgetful:
        def decide(self, situation):
            return policy_for(world.plan, world.problem).decide(situation)

    world.simulation = Simulation(Forgetful(), world, 2, max_seconds=60)
    assert world.simulation.run().trials == kept


def test_workers_that_collided_choose_apart(algorithm):
    """A worker that lost the race sees the trial that won it."""
    world = world_of(algorithm, workers=8)
    policy, empty = policy_for(world.plan, world.problem), Situation([], None, None, 8)
    first = policy.decide(empty).action
    running = [TrialSnapshot(1, first.params, TrialState.RUNNING, [], 0, 0, first.until_epoch, first.note)]
    decisions = [policy.decide(replace(empty, trials=running, salt=salt)) for salt in range(1, 9)]
    assert len({point_key(decision.action.params) for decision in decisions}) >= 4

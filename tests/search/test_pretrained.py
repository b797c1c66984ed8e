"""The parts of `auto`'s choice on backbones, in a small space. `tests/backbones/test_policy.py` runs whole searches."""

from dataclasses import replace

import pytest

from benchmarks.replay_clock import Run
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Situation, TrialSnapshot
from cnntune.worker.search.pretrained.candidates import Candidates
from cnntune.worker.search.pretrained.durations import Durations
from cnntune.worker.search.pretrained.error_model import ErrorModel, ObservedError
from cnntune.worker.search.pretrained.lookahead import Lookahead, TimeLeft
from cnntune.worker.search.registry import policy_for
from tests.backbones.worlds import World

MODEL = {
    "backbone": {
        "name": "resnet18",
        "resolution": {"values": [96, 224], "name": "side"},
        "fine_tune": {"values": [0, 3], "name": "depth"},
    },
    "head": {"shrinkage": {"values": [0.3, 1.0], "name": "shrinkage"}},
}


@pytest.fixture(scope="module")
def plan():
    return World(sections={"model": MODEL}).plan


def candidate(plan, **values):
    """The small solved model, but for `values`."""
    values = {"side": 96, "depth": 0, "shrinkage": 1.0} | values
    return Candidates(plan).at(plan.space.point(lambda each: values.get(each.name, each.from_unit(0.5))))


def lookahead_after(plan, incumbent, seconds_left=100.0):
    sizes = Candidates(plan).sizes
    errors = ErrorModel([ObservedError(incumbent, -1.5)], [], sizes.validation, {}, is_proportion=True)
    return Lookahead(errors, Durations(plan, sizes, [], workers=1), TimeLeft(seconds_left, 1, 1), {})


def test_of_two_models_with_the_same_error_the_smaller_has_more_merit(plan):
    small = candidate(plan)
    large = replace(small, handicap=small.handicap + 0.1)
    merits = lookahead_after(plan, candidate(plan, side=224)).utilities([small, large])
    assert merits[0] - merits[1] == pytest.approx(0.1)


def test_a_second_step_finds_the_features_of_the_first_cached(plan):
    first, same_features = candidate(plan, side=224), candidate(plan, side=224, shrinkage=0.3)
    incumbent = candidate(plan)
    now, then = lookahead_after(plan, incumbent)._timings([first, same_features, incumbent], incumbent)
    assert then.price[0, 1] < now.price[1] / 10
    assert then.price[2, 1] == now.price[1]


def test_a_slow_fine_tuning_makes_the_next_one_seem_slow(plan):
    tuned, sizes = candidate(plan, depth=3), Candidates(plan).sizes
    guess = Durations(plan, sizes, [], workers=1).of(tuned).own
    trial = TrialSnapshot(1, tuned.params, TrialState.COMPLETED, [0.8] * tuned.recipe.epochs, 5 * guess, 0, 1)
    assert Durations(plan, sizes, [(tuned, trial)], workers=1).of(tuned).own == pytest.approx(5 * guess, rel=0.2)


def test_a_fine_tuning_that_broke_counts_against_fine_tuning():
    world = World(sections={"model": MODEL})
    solved, tuned = candidate(world.plan), candidate(world.plan, depth=3)
    trials = [
        TrialSnapshot(1, solved.params, TrialState.COMPLETED, [0.8], 5, 0, 1),
        TrialSnapshot(2, tuned.params, TrialState.DIVERGED, [], 5, 0, 1),
    ]
    last = policy_for(world.plan, world.problem).decide(Situation(trials, 1, 3600, 1)).action
    assert last.params["depth"] == 0


def test_networks_from_scratch_go_on_when_the_only_backbone_breaks():
    layers = [{"type": "Conv2D", "filters": 8, "kernel_size": 3}, {"type": "GlobalAveragePooling2D"}]
    model = {"backbone": {"name": "resnet18", "resolution": 64}, "scratch": {"layers": layers}}
    world = World(minutes=1, workers=1, sections={"model": model})
    sound_run = world.run

    def run(params):
        if world.plan.source.model(params):
            return Run([], [2.0], TrialState.OUT_OF_MEMORY)
        return sound_run(params)

    world.run = run
    assert world.search().trials[0].state is TrialState.OUT_OF_MEMORY
    assert world.model(world.winner()) is None

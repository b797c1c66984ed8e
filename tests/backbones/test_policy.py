"""How `auto` spends a budget on backbones. The simulation itself fails on a repeated or infeasible start."""

from dataclasses import replace
from itertools import takewhile

import pytest

from benchmarks.replay_clock import Run
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import TrialSnapshot
from tests.backbones.worlds import PHOTOS, World
from tests.spec.plans import info_of, plan_of

pytestmark = pytest.mark.slow


def winner_of(world, **settings):
    world.search(**settings)
    return world.model(world.winner())


def error_of(world):
    world.search()
    return world.true_error(world.winner().params)


@pytest.mark.parametrize(("minutes", "speed"), [(1, 1), (3, 0.4), (3, 3)])
def test_a_small_model_comes_first_and_no_solved_head_is_cut_off(minutes, speed):
    world = World(minutes=minutes, speed=speed)
    trials = world.search().trials
    assert [(each.name, each.zoom, each.fine_tune) for each in world.model(trials[0]).backbones] == [
        ("mobilenet_v3_large", 1, 0)
    ]
    assert trials[0].seconds < 14 / speed
    assert all(trial.curve for trial in trials if world.model(trial) and world.model(trial).is_solved)
    assert 0.5 * 60 * minutes < world.simulation.now < 60 * minutes


def test_a_scout_gives_the_first_score_and_the_first_model_follows_it():
    trials = World(minutes=1).search().trials
    scouts = list(takewhile(lambda trial: trial.note.get("scout"), trials))
    assert len(scouts) == 2
    assert scouts[0].seconds < trials[2].seconds / 2
    # Enough trials are left here to share features, but too few for a scout. The first model is the same.
    assert World(minutes=1).search(max_trials=5).trials[0].params == trials[2].params


def test_the_data_decides_on_zoom():
    assert winner_of(World(zoomed=0.7)).backbones[0].zoom >= 1.5
    assert winner_of(World(zoomed=1.5)).backbones[0].zoom == 1


def test_the_data_decides_on_fine_tuning():
    assert not winner_of(World(tuned=0.25, strong=0.8, minutes=5)).is_solved
    frozen = winner_of(World(tuned=1.3, minutes=5))
    assert frozen.is_solved
    assert {each.name for each in frozen.backbones} & {"convnext_tiny", "dinov2_small"}


def test_more_minutes_and_more_workers_give_a_better_model():
    short, long, wide = (
        error_of(World(tuned=0.4, **each)) for each in ({"minutes": 1}, {}, {"workers": 6, "speed": 5})
    )
    assert short > long > wide


def test_many_fast_workers_stay_busy_without_a_flood_of_trials():
    result = World(minutes=1, workers=5, speed=30).search(max_trials=200)
    assert result.busy_seconds > 0.9 * 5 * 60
    assert len(result.trials) < 200


def test_networks_from_scratch_get_time_only_where_they_keep_up():
    def seconds_from_scratch(factor):
        world = World(error=0.4, scratch=factor, tuned=0.6, strong=0.95, minutes=20, seed=1)
        return sum(trial.seconds for trial in world.search().trials if world.model(trial) is None)

    assert seconds_from_scratch(0.1) > 3 * seconds_from_scratch(4) > 0


def test_a_large_set_starts_on_a_share_of_its_samples():
    world = World(info=info_of((224, 224, 3), samples=100_000), minutes=20)
    first = world.search().trials[0]
    assert world.model(first).head.share < world.model(world.winner()).head.share


def test_a_limit_on_flops_holds_for_backbones_together():
    world = World(minutes=10, sections={"search": {"max_flops": 2 * 10**9}, "model": {"backbone": "auto"}})
    assert 10**9 < max(world.estimate(trial.params).flops for trial in world.search().trials) <= 2 * 10**9


def test_for_a_device_the_strongest_frozen_model_comes_before_any_fine_tuning():
    deploy = {"format": "tflite", "integer": True, "max_megabytes": 2}
    world = World(minutes=5, error=0.08, sections={"search": {"deploy": deploy}})
    models = [world.model(trial) for trial in world.search(max_trials=12).trials]
    frozen = takewhile(lambda model: model and model.is_solved, models)
    tried = [each.whole for model in frozen for each in model.backbones]
    assert any(each.size.parameter_count > 1e6 and each.side >= 160 for each in tried)


def test_it_goes_on_past_trials_that_break():
    world = World(tuned=0.3)
    sound = world.run
    world.run = lambda params: Run([], [2.0], TrialState.OUT_OF_MEMORY) if params.get("fine_tune") else sound(params)
    assert winner_of(world).is_solved
    assert 0 < sum(trial.state.broken for trial in world.simulation.trials) < 8


def test_the_space_that_init_writes_is_searched_alike():
    written = plan_of(info=PHOTOS, search={"max_minutes": 1}).spec.document()
    assert World(minutes=1, sections=written).search().trials == World(minutes=1).search().trials


def test_a_search_of_0_2_0_goes_on_from_its_timing():
    names = ("mobilenet_v3_large", "convnext_tiny")
    depths = [{"values": [0, 3, 6, "all"], "name": "fine_tune"}, {"ref": "fine_tune"}]
    backbones = [
        {"name": name, "resolution": {"values": [0, 96, 128, 224], "name": name}, "fine_tune": depth}
        for name, depth in zip(names, depths, strict=True)
    ]
    head = {"shrinkage": {"min": 0.01, "max": 100, "log": True}, "share": {"values": [0.02, 1]}}
    world = World(minutes=6, sections={"model": {"backbone": backbones, "head": head}})
    point = {names[0]: 224, names[1]: 0, "fine_tune": 0, "shrinkage": 0.4, "share": 1}
    first = TrialSnapshot(1, point, TrialState.COMPLETED, [0.8], 10, 0, 1, inference_ms=7.5)
    timed = point | {names[0]: 0, names[1]: 128, "shrinkage": 97.0, "share": 0.02}
    timing = replace(first, number=2, params=timed, state=TrialState.PAUSED, curve=[], until_epoch=0, inference_ms=50)
    assert names[1] in [each.name for each in winner_of(world, trials=[first, timing]).backbones]

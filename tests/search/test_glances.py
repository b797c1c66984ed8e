"""Throwaway epochs on fewer samples or smaller pictures: when they are offered, and what `auto` makes of them."""

from statistics import fmean

import pytest

from cnntune.spec.glances import Glance, glance_for
from tests.search.tasks import Task, quality, search, winner
from tests.spec.plans import info_of, plan_of

MANY, LARGE = info_of((28, 28, 1), samples=100_000), info_of((200, 200, 3), samples=2000)
LAYERS = {"layers": [{"type": "Flatten"}]}


@pytest.mark.parametrize(
    ("info", "sections", "glance"),
    [
        (MANY, {}, Glance(0.1, 1)),
        (LARGE, {}, Glance(1, 4)),
        (MANY, {"model": {"hypermodel": "m.py:build"}}, Glance(0.1, 1)),
        (LARGE, {"model": {"hypermodel": "m.py:build"}}, None),
        (LARGE, {"model": {"backbone": "resnet18"}}, None),
        (info_of((28, 28, 1), samples=6000), {}, None),
        (MANY, {"search": {"max_minutes": 1, "repeats": 2}}, None),
    ],
)
def test_a_glance_is_offered_only_where_an_epoch_is_long(info, sections, glance):
    assert glance_for(plan_of(info=info, **{"model": LAYERS, "search": {"max_minutes": 1}} | sections)) == glance


def searches(glance, **task):
    tasks = (Task(seed=seed, glance=glance, seconds=lambda params: 30, **task) for seed in range(4))
    return [search("auto", each, max_seconds=500) for each in tasks]


def test_glances_find_a_better_point_where_few_epochs_fit():
    without, glancing = searches(None), searches(Glance(0.1))
    assert all(any(trial.glance and not trial.curve for trial in each.trials) for each in glancing)
    assert fmean(max(winner(each).curve) for each in glancing) > fmean(max(winner(each).curve) for each in without)


def test_glances_that_flatter_do_not_keep_real_epochs_from_being_trained():
    def score(params, epoch):
        return quality(params) - 0.3 / (epoch + 1) + 0.3 * (epoch < 1)

    assert all(len(winner(each).curve) >= 3 for each in searches(Glance(1, 4), score=score))


def test_a_trial_that_cannot_be_resumed_gets_no_glance():
    assert not any(trial.glance for each in searches(Glance(0.1), resumable=False) for trial in each.trials)


def test_counted_trials_get_no_glance():
    trials = search("auto", Task(glance=Glance(0.1), seconds=lambda params: 30), max_trials=9).trials
    assert [(trial.glance, bool(trial.curve)) for trial in trials] == [(None, True)] * 9

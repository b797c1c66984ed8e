"""`pbt`: whom it replaces, and what a child may change."""

import pytest

from cnntune.spec.errors import InputError
from cnntune.spec.language.space import Choice
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Resume, Situation, TrialSnapshot
from cnntune.worker.search.registry import make_policy
from tests.search.tasks import SPACE, Task, search


def population(scores, **more):
    points = ({"learning_rate": 0.001 * n, "width": 8 * n, "head": "flat", **more} for n in range(1, 9))
    return [
        TrialSnapshot(number, point, TrialState.PAUSED, [0.5, score], 1, 1, 2)
        for number, (point, score) in enumerate(zip(points, scores, strict=True), 1)
    ]


@pytest.mark.parametrize(("maximize", "worst", "best"), [(True, 3, {5, 8}), (False, 5, {3, 1})])
def test_the_worst_gives_way_to_a_child_of_one_of_the_best(maximize, worst, best):
    trials = population([0.2, 0.3, 0.1, 0.4, 0.9, 0.5, 0.6, 0.8], momentum=0.0)
    task = Task((*SPACE, Choice(name="momentum", values=(0.0, 0.9))), maximize=maximize)
    decision = make_policy("pbt", task.problem).decide(Situation(trials, 8, None, 1))
    child = decision.action
    assert (decision.drop, child.parent in best, child.until_epoch) == ([worst], True, 4)
    parent = trials[child.parent - 1].params
    assert [name for name in parent if parent[name] != child.params[name]] == ["learning_rate"]


def test_with_no_trial_left_or_nothing_to_vary_the_worst_trains_on():
    trials = population([0.2, 0.3, 0.1, 0.4, 0.9, 0.5, 0.6, 0.8])
    assert make_policy("pbt", Task().problem).decide(Situation(trials, 0, None, 1)).action == Resume(3, 4)
    assert not any(trial.note for trial in search("pbt", Task(SPACE[1:]), max_trials=16).trials)


def test_about_half_of_a_budget_goes_to_children():
    assert 5 <= sum(bool(trial.note) for trial in search("pbt", max_trials=16).trials) <= 8


def test_a_refit_is_refused():
    with pytest.raises(InputError, match="cannot repeat"):
        parse_spec({"dataset": "d", "search": {"algorithm": "pbt", "refit": True}})

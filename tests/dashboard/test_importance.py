from random import Random

import pytest

from cnntune.api.report.importance import Outcome, comparable_scores, edges, importances
from cnntune.spec.language.space import Choice, Range, Space
from cnntune.spec.states import TrialState

SPACE = Space(
    parameters=(
        Choice(name="optimizer", values=("adam", "sgd", "lion")),
        Range(name="momentum", min=0.1, max=0.9, when=({"optimizer": ("sgd",)},)),
        Range(name="rate", min=1e-4, max=1e-1, log=True),
        Range(name="dropout", min=0, max=0.5),
        Choice(name="units", values=(16, 32, 64, 128)),
    )
)


def scored(score, count=120, seed=0):
    random = Random(seed)
    points = [SPACE.sample(random) for _ in range(count)]
    return [(params, score(params) + random.gauss(0, 0.01)) for params in points]


def shares(points):
    return {each.parameter: each.share for each in importances(SPACE, points)}


def test_a_conditional_parameter_gets_no_credit_for_its_condition():
    found = shares(scored(lambda params: params["optimizer"] == "sgd"))
    assert found["optimizer"] > 0.6
    assert found["momentum"] < 0.05
    assert sum(found.values()) == pytest.approx(1)


def test_a_conditional_parameter_gets_credit_for_its_own_effect():
    found = shares(scored(lambda params: params.get("momentum", 0.5)))
    assert found["momentum"] > 2 * max(found["rate"], found["dropout"], found["units"])


@pytest.mark.parametrize("sign", [1, -1])
def test_being_cut_short_is_not_taken_for_being_bad(sign):
    def outcome(params, level):
        cut = params["units"] <= 32
        curve = [sign * (level + epoch / 5) for epoch in range(2 if cut else 10)]
        return Outcome(params, TrialState.STOPPED if cut else TrialState.COMPLETED, curve, 10)

    outcomes = [outcome(*each) for each in scored(lambda params: params["dropout"])]
    found = shares(comparable_scores(outcomes, maximize=sign > 0))
    assert found["dropout"] > 0.9


def test_a_diverged_trial_counts_as_the_worst_and_a_failed_one_not_at_all():
    states = (TrialState.COMPLETED, TrialState.DIVERGED, TrialState.FAILED)
    found = comparable_scores([Outcome({"state": state}, state, [0.5], 1) for state in states], maximize=False)
    assert found == [({"state": "completed"}, -0.5), ({"state": "diverged"}, float("-inf"))]


def test_a_large_search_is_sampled_but_counted_whole():
    first, *_ = importances(SPACE, scored(lambda params: params["dropout"], count=2000))
    assert (first.parameter, first.trials) == ("dropout", 2000)


def test_too_little_says_nothing():
    few = scored(lambda params: params["rate"], count=7)
    level = [(params, 1.0) for params, _ in scored(lambda _: 0)]
    for points in ([], few, level):
        assert importances(SPACE, points) == edges(SPACE, points) == []


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (lambda params: params["rate"] * 100, [("rate", "highest", 0.1)]),
        (lambda params: -params["units"], [("units", "lowest", 16)]),
        (lambda params: -abs(params["dropout"] - 0.25) * 100, []),
        (lambda params: -params["dropout"] * 100, []),
    ],
    ids=["high", "low", "inside", "zero is no edge"],
)
def test_edges(score, expected):
    assert [(edge.parameter, edge.side, edge.limit) for edge in edges(SPACE, scored(score))] == expected

import math
from random import Random

import pytest

from cnntune.api.report.importance import TrialOutcome, comparable_scores, importances
from cnntune.api.report.ranges import edges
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
        return TrialOutcome(params, TrialState.STOPPED if cut else TrialState.COMPLETED, curve, 10)

    outcomes = [outcome(*each) for each in scored(lambda params: params["dropout"])]
    found = shares(comparable_scores(outcomes, maximize=sign > 0))
    assert found["dropout"] > 0.9


def test_a_diverged_trial_counts_as_the_worst_and_a_failed_one_not_at_all():
    states = (TrialState.COMPLETED, TrialState.DIVERGED, TrialState.FAILED)
    found = comparable_scores([TrialOutcome({"state": state}, state, [0.5], 1) for state in states], maximize=False)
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


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [20, 60])
def test_a_peak_near_an_end_is_no_edge_and_a_range_that_diverges_is_named(count, seed):
    space, random = Space(parameters=(Range(name="rate", min=1e-3, max=1e6, log=True),)), Random(seed)
    rates = [10 ** (-3 + 9 * (index + random.random()) / count) for index in range(count)]
    points = [({"rate": rate}, -abs(math.log(rate / 0.018)) if rate < 3 else -math.inf) for rate in rates]
    [edge] = edges(space, points)
    assert (edge.side, edge.diverges, edge.limit) == ("highest", True, min(rate for rate in rates if rate >= 3))
    assert f"{edge.limit:.3g} or more diverged" in edge.message


def test_scores_that_fall_towards_an_end_do_not_ask_for_more_of_it():
    found = edges(SPACE, scored(lambda params: -abs(math.log(params["rate"] / 2.3e-4))))
    assert found == []

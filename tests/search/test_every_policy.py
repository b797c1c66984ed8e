"""What holds for every algorithm. The simulation itself fails on a repeated, infeasible or unbudgeted start."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.replay_clock import Simulation
from cnntune.spec.language.space import Choice, Range, Space, point_key
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Situation, Start, TrialSnapshot
from cnntune.worker.search.registry import make_policy
from tests.search.tasks import ALGORITHMS, SPACE, Task, points, quality, search, winner

every = pytest.mark.parametrize("algorithm", ALGORITHMS)
learners = pytest.mark.parametrize("algorithm", ["auto", "bayesian", "genetic"])


@every
@pytest.mark.parametrize("workers", [1, 5])
def test_uses_the_trial_budget_and_the_winner_gets_its_full_length(algorithm, workers):
    result = search(algorithm, max_trials=10, workers=workers)
    assert (len(result.trials), result.stop_reason) == (10, "max_trials")
    assert len(winner(result).curve) == 9
    assert all(("units" in params) == (params["head"] == "dense") for params in points(result))
    json.dumps([[trial.params, trial.note, trial.until_epoch] for trial in result.trials], allow_nan=False)


@every
def test_exhausts_a_small_space(algorithm):
    parameters = Range(name="width", min=8, max=24, step=8), *SPACE[2:]
    result = search(algorithm, Task(parameters, feasible=lambda p: p["width"] != 16), max_trials=50, workers=3)
    assert (len(result.trials), result.stop_reason) == (10, "exhausted")
    assert len(winner(result).curve) == 9


@every
def test_finds_the_last_point(algorithm):
    task = Task((Range(name="width", min=1, max=300, step=1),))
    used = [width for width in range(1, 301) if width != 177]
    trials = [
        TrialSnapshot(number, {"width": width}, TrialState.COMPLETED, [-width], 1, 1, 1)
        for number, width in enumerate(used, 1)
    ]
    decision = make_policy(algorithm, task.problem).decide(Situation(trials, 5, None, 1))
    assert decision.action.params == {"width": 177}


@every
def test_finds_rare_feasible_points(algorithm):
    parameters = Range(name="width", min=1, max=200, step=1), Range(name="depth", min=1, max=20, step=1)
    result = search(algorithm, Task(parameters, feasible=lambda p: p["width"] in (70, 150)), max_trials=10)
    assert len(result.trials) == 10


@every
@pytest.mark.parametrize(("feasible", "count"), [(True, 1), (False, 0)])
def test_a_space_with_no_parameters(algorithm, feasible, count):
    result = search(algorithm, Task((), feasible=lambda _: feasible), max_trials=5, workers=2)
    assert [len(trial.curve) for trial in result.trials] == [9] * count
    assert result.stop_reason == "exhausted"


@every
@pytest.mark.parametrize("length", [lambda _: 1, lambda params: params["width"] // 8])
def test_lengths_of_one_epoch_or_by_point(algorithm, length):
    result = search(algorithm, Task(length=length), max_trials=9, workers=2)
    assert len(winner(result).curve) == length(winner(result).params)


@every
def test_a_trial_that_cannot_be_resumed_is_never_paused(algorithm):
    task = Task(resumable=False, length=lambda params: 5 + params["width"] // 16)
    result = search(algorithm, task, max_trials=9, workers=2)
    assert result.most_paused == 0
    assert [len(trial.curve) for trial in result.trials] == [task.length(params) for params in points(result)]
    assert len(result.trials) == 9


@every
def test_a_decision_sizes_few_points_of_a_vast_space_whose_first_corner_cannot_start(algorithm):
    sized = []
    parameters = (*(Range(name=f"p{index}", min=1, max=9, step=1) for index in range(12)), SPACE[0])
    task = Task(parameters, feasible=lambda params: sized.append(1) or params["p0"] == 7)
    result = search(algorithm, task, max_trials=2)
    assert len(result.trials) == 2
    assert len(sized) < 5_000
    if algorithm == "grid":
        assert {params["learning_rate"] for params in points(result)} <= {1e-4, 1e-3, 1e-2, 0.1, 1.0}


def test_seeking_a_point_ends_in_time_however_slow_each_is_to_size(monkeypatch):
    sized = []
    monkeypatch.setattr("time.thread_time", lambda: len(sized))
    task = Task((Range(name="width", min=1, max=10**9, step=1),), feasible=lambda _: sized.append(1))
    for algorithm in ALGORITHMS:
        sized.clear()
        assert search(algorithm, task, max_trials=1).stop_reason == "exhausted"
        assert len(sized) < 100


def test_the_points_of_a_space_with_thousands_of_parameters_can_be_listed():
    space = Space(parameters=tuple(Choice(name=f"p{index}", values=(0, 1)) for index in range(3000)))
    assert [sum(params.values()) for params in islice(space.points(), 5)] == [0, 1, 1, 2, 1]


@every
def test_choices_of_any_json_value(algorithm):
    values = ([2, 2], None, "same", {"l2": 0.1}, True)
    result = search(algorithm, Task((Choice(name="a", values=values), SPACE[1])), max_trials=10)
    assert all(params["a"] in values for params in points(result))


@every
def test_goes_on_past_broken_and_early_ended_trials(algorithm):
    endings = [(TrialState.DIVERGED, 0), (TrialState.FAILED, 2), (TrialState.COMPLETED, 2), (TrialState.COMPLETED, 9)]
    result = search(algorithm, Task(ending=lambda p: endings[p["width"] // 8 % 4]), max_trials=18, workers=4)
    assert (len(result.trials), result.stop_reason) == (18, "max_trials")
    assert winner(result).state is TrialState.COMPLETED


@every
def test_finishes_when_every_trial_breaks(algorithm):
    result = search(algorithm, Task(ending=lambda _: (TrialState.OUT_OF_MEMORY, 0)), max_trials=14, workers=2)
    assert (len(result.trials), result.stop_reason) == (14, "max_trials")


@every
def test_trials_that_the_user_started_or_stopped(algorithm):
    task = Task()
    states = TrialState.STOPPED, TrialState.CANCELLED
    trials = [
        TrialSnapshot(number, {"learning_rate": 0.01, "width": 8 * number, "head": "flat"}, state, [], 0, 0, 9)
        for number, state in enumerate(states, 1)
    ]
    result = Simulation(make_policy(algorithm, task.problem), task, max_trials=6, trials=trials).run()
    assert (len(result.trials), len(winner(result).curve)) == (6, 9)


@every
def test_an_extended_search_trains_new_trials_to_the_end(algorithm):
    result = search(algorithm, max_trials=5)
    result.max_trials = 10
    result.task.score = lambda params, epoch: 10 + quality(params) - 0.3 / (epoch + 1)
    result.run()
    assert len(result.trials) == 10
    assert winner(result).number > 5
    assert len(winner(result).curve) == 9


@every
def test_a_fresh_policy_decides_as_a_kept_one(algorithm):
    task = Task()

    class Forgetful:
        def decide(self, situation):
            return make_policy(algorithm, task.problem).decide(situation)

    fresh = Simulation(Forgetful(), task, max_trials=10, workers=2).run()
    assert fresh.trials == search(algorithm, max_trials=10, workers=2).trials


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "grid"])
def test_neighbouring_seeds_share_no_points(algorithm):
    first, second = ({*map(point_key, points(search(algorithm, Task(seed=seed), max_trials=4)))} for seed in (0, 1))
    assert not first & second


@every
def test_workers_that_collided_choose_apart(algorithm):
    policy, situation = make_policy(algorithm, Task().problem), Situation([], None, None, 8)
    decisions = [policy.decide(replace(situation, salt=salt)) for salt in range(1, 9)]
    assert len({point_key(decision.action.params) for decision in decisions}) >= 5
    assert all(isinstance(decision.action, Start) for decision in decisions)


@pytest.mark.parametrize("algorithm", ["auto", "hyperband", "pbt"])
def test_workers_stay_busy_and_checkpoints_few(algorithm):
    result = search(algorithm, max_seconds=50, workers=16)
    assert len(result.trials) > 100
    assert result.busy_seconds == pytest.approx(16 * 50)
    assert result.most_paused <= 60


@learners
@pytest.mark.parametrize("maximize", [True, False])
def test_learns_from_an_earlier_search(algorithm, maximize):
    earlier = search("random", Task(maximize=maximize), max_trials=30).trials
    result = search(algorithm, Task(maximize=maximize, seed=1), max_trials=5, earlier=earlier)
    third_best = sorted(map(quality, points(result)))[-3]
    assert third_best > sorted(quality(trial.params) for trial in earlier)[-8]


@learners
def test_steers_away_from_divergence(algorithm):
    def ending(params):
        if params["learning_rate"] > 1:
            return TrialState.DIVERGED, 0
        return TrialState.COMPLETED, 9

    parameters = Range(name="learning_rate", min=1e-3, max=1e6, log=True), SPACE[1]
    result = search(algorithm, Task(parameters, ending=ending), max_trials=30)
    # Two in three random points diverge.
    assert sum(trial.state.broken for trial in result.trials[-10:]) <= 3


@pytest.mark.parametrize("algorithm", ["random", "grid", "bayesian", "genetic"])
def test_no_trial_is_dropped_early(algorithm):
    assert {len(trial.curve) for trial in search(algorithm, max_trials=10).trials} == {9}


def test_a_grid_with_no_budget_runs_whole():
    task = Task()
    assert points(search("grid", task, workers=4)) == list(task.problem.space.points())


def test_our_own_algorithms_need_no_slow_import():
    code = (
        "import sys; from tests.search.tasks import search\n"
        "for name in ('auto', 'grid', 'genetic'): search(name, max_trials=8)\n"
        "print(sorted({'tensorflow', 'keras', 'sklearn', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"

"""The row-driven oracles rely on KerasTuner's private names. These tests fail if those change their meaning."""

import inspect

import numpy as np
import pytest
from keras_tuner.oracles import BayesianOptimizationOracle, HyperbandOracle, RandomSearchOracle

from benchmarks.replay_clock import Simulation
from cnntune.spec.states import TrialState
from cnntune.worker.search.oracles import (
    OBJECTIVE,
    BayesianOracle,
    BracketOracle,
    HyperbandSchedule,
    NewPoint,
    Promotion,
    RoundEntry,
    oracle_seed,
    random_oracle,
    to_params,
    unit_space,
)
from cnntune.worker.search.policy import Resume, Start
from cnntune.worker.search.registry import make_policy
from tests.search.tasks import Task, points, quality, search

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner")


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        (RandomSearchOracle, "_duplicate", ["values"]),
        (BayesianOptimizationOracle, "_vectorize_trials", []),
        (HyperbandOracle, "_get_num_brackets", []),
        (HyperbandOracle, "_get_size", ["bracket_num", "round_num"]),
        (HyperbandOracle, "_get_epochs", ["bracket_num", "round_num"]),
    ],
)
def test_the_private_methods_keep_their_arguments(kind, name, arguments):
    assert list(inspect.signature(getattr(kind, name)).parameters) == ["self", *arguments]


def test_the_private_attributes_keep_their_form():
    oracle = HyperbandOracle(OBJECTIVE, max_epochs=9, seed=7)
    assert (oracle._seed_state, oracle._current_bracket) == (7, 2)
    assert oracle._brackets == [{"bracket_num": 2, "rounds": [[], [], []]}]


def test_a_draw_follows_the_seed_state_and_passes_over_duplicates():
    def draw(state, is_duplicate):
        oracle = random_oracle(Task().problem.space)
        oracle._seed_state = state
        oracle._duplicate = is_duplicate
        return oracle.populate_space("next")["values"], oracle._seed_state

    first, state = draw(100, lambda positions: False)
    second, _ = draw(state, lambda positions: False)
    assert first != second
    assert draw(100, lambda positions: positions == first)[0] == second


def test_the_bayesian_oracle_fits_the_trials_that_it_is_given():
    class FittedError(Exception):
        pass

    def fit(*observed):
        raise FittedError(*(each.tolist() for each in observed))

    oracle = BayesianOracle(Task().problem.space, seed=1)
    oracle.observed = np.eye(2), np.array([0.5, 1.0])
    oracle.gpr.fit = fit
    with pytest.raises(FittedError) as caught:
        oracle.populate_space("next")
    assert caught.value.args == ([[1, 0], [0, 1]], [0.5, 1.0])


def test_the_schedule_of_nine_epochs():
    schedule = HyperbandSchedule(9)
    assert [schedule.first_round_size(depth) for depth in range(schedule.bracket_count)] == [3, 5, 9]
    assert [schedule.last_epoch(2, index) for index in range(3)] == [1, 3, 9]


def test_a_bracket_fills_then_promotes_its_best_and_opens_no_other():
    def bracket(scores):
        oracle = BracketOracle(HyperbandSchedule(9), 1, unit_space(Task().problem.space))
        for score in scores:
            oracle.add_trial([RoundEntry(f"scored {score}", score=score)])
        return oracle

    assert isinstance(bracket([2, 5, 1, 4]).ask(), NewPoint)
    full = bracket([2, 5, 1, 4, 3])
    assert [full.ask() for _ in range(3)] == [Promotion("scored 5", 1), Promotion("scored 4", 1), None]


def run_live(kind, task, folder, **settings):
    """The point and last epoch of each trial that a stock oracle hands out."""
    space = task.problem.space
    oracle = kind(OBJECTIVE, seed=oracle_seed(task.seed), hyperparameters=unit_space(space), **settings)
    oracle._set_project_dir(folder, "live")
    oracle.verbose = 0
    handed = []
    while (trial := oracle.create_trial("worker")).status == "RUNNING":
        values = trial.hyperparameters.values
        params, epochs = to_params(space, values), values.get("tuner/epochs", 9)
        handed.append((params, epochs))
        oracle.update_trial(trial.trial_id, {"merit": max(task.run(params).curve[:epochs])})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
    return handed


def test_random_matches_a_live_oracle(tmp_path):
    live = run_live(RandomSearchOracle, Task(), tmp_path, max_trials=15)
    assert points(search("random", max_trials=15)) == [params for params, _ in live]


def test_hyperband_matches_a_live_oracle(tmp_path):
    # Curves that cross, so that the epoch at which trials are compared matters.
    task = Task(score=lambda params, epoch: quality(params) - params["width"] / 100 / epoch)
    live = run_live(HyperbandOracle, task, tmp_path, max_epochs=9, hyperband_iterations=2)
    policy, handed = make_policy("hyperband", task.problem), []

    class Recorder:
        def decide(self, situation):
            decision = policy.decide(situation)
            match decision.action:
                case Start(params, until_epoch):
                    handed.append((params, until_epoch))
                case Resume(number, until_epoch):
                    handed.append((situation.trials[number - 1].params, until_epoch))
            return decision

    Simulation(Recorder(), task, max_trials=len({str(params) for params, _ in live})).run()
    assert len(live) > 40
    assert handed == live


def test_a_failed_trial_costs_hyperband_no_promotion():
    healthy = search("hyperband", max_trials=9, workers=3)
    first = healthy.trials[0].params
    task = Task(ending=lambda params: (TrialState.FAILED, 0) if params == first else (TrialState.COMPLETED, None))
    faulty = search("hyperband", task, max_trials=9, workers=3)
    assert faulty.trials[0].state is TrialState.FAILED
    assert sorted(t.note["round"] for t in faulty.trials) == sorted(t.note["round"] for t in healthy.trials)

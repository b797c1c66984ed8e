"""The row-driven oracles rely on KerasTuner's private names. These tests fail if those change their meaning."""

import pytest
from keras_tuner.oracles import HyperbandOracle, RandomSearchOracle

from benchmarks.replay_clock import Simulation
from cnntune.spec.states import TrialState
from cnntune.worker.search.oracles import OBJECTIVE, oracle_seed, to_params, unit_space
from cnntune.worker.search.policy import Resume, Start
from cnntune.worker.search.registry import make_policy
from tests.search.tasks import Task, points, quality, search

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner")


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

"""The parts of `auto`'s choice, each on a few trials written by hand."""

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.acquisition import Acquisition
from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.auto.gaussian_process import UNOBSERVED, CurveForecast
from cnntune.worker.search.auto.history import History
from cnntune.worker.search.auto.improvement import improvement_per_second
from cnntune.worker.search.auto.prior import Prior
from cnntune.worker.search.auto.surrogate import Surrogate
from cnntune.worker.search.policy import Finish, Situation, TrialSnapshot
from cnntune.worker.search.registry import make_policy
from tests.search.tasks import SPACE, Task

PROBLEM = Task(SPACE[:1]).problem
ENCODER = PointEncoder(PROBLEM)


def trial(number, rate, curve, state=TrialState.COMPLETED):
    return TrialSnapshot(number, {"learning_rate": rate}, state, curve, len(curve), 0.5, until_epoch=9)


def history_of(situation):
    rows = ENCODER.rows([each.params for each in (*situation.trials, *situation.earlier)])
    return History(PROBLEM, ENCODER, situation, rows)


def surrogate_of(trials, earlier=()):
    return Surrogate(Prior(ENCODER.names), history_of(Situation(trials, None, None, 1, earlier)))


def test_the_rate_falls_with_the_cost_of_the_look_and_less_with_that_of_the_rest():
    forecast = CurveForecast(mean=np.zeros((3, 2)), variance=np.ones((3, 2)), covariance_with_last=np.full((3, 2), 0.8))
    look, rest = np.array([[1.0], [1.0], [11.0]]), np.array([[1.0], [11.0], [1.0]])
    cheap, dear_rest, dear_look = improvement_per_second(forecast, 0.5, look, rest)[:, 0]
    assert cheap > dear_rest > dear_look


def test_a_new_point_is_rated_lower_for_its_risk_of_breaking():
    trials = [trial(1, 1e-3, [0.8] * 9), trial(2, 0.5, [], TrialState.DIVERGED)]
    situation = Situation(trials, None, None, 1)
    acquisition = Acquisition(PROBLEM, ENCODER, situation, history_of(situation))
    rows = ENCODER.rows([{"learning_rate": 0.3}])
    with_risk = acquisition.rate_new(rows).rate
    acquisition.risks.chance_of_success = lambda rows: np.ones(len(rows))
    assert with_risk < acquisition.rate_new(rows).rate / 2


def test_once_no_point_may_start_only_a_trial_with_a_chance_is_resumed():
    def action(score):
        ended = [trial(number, 10.0**-number, [0.6 + number / 10] * 8 + [0.61 + number / 10]) for number in (1, 2, 3)]
        paused = trial(4, 2e-3, [score] * 6, TrialState.PAUSED)
        return make_policy("auto", PROBLEM).decide(Situation([*ended, paused], 0, None, 1)).action

    assert action(0.905).number == 4
    assert isinstance(action(0.1), Finish)


def test_a_running_trial_makes_the_surrogate_surer_of_its_neighbours():
    def variance(*running):
        process = surrogate_of([trial(1, 1e-4, [0.8] * 9), *running]).process
        rows = ENCODER.rows([{"learning_rate": 0.11}])
        return process.forecast(rows, np.array([UNOBSERVED]), np.ones((1, 1))).variance[0, 0]

    assert variance(trial(2, 0.1, [], TrialState.RUNNING)) < variance() / 2


def test_an_earlier_search_does_not_set_the_score_to_improve_on():
    worse, better = trial(1, 0.1, [0.5] * 9), trial(1, 1e-3, [0.9] * 9)
    assert surrogate_of([worse], earlier=[better]).best_score < 0 < surrogate_of([better], earlier=[worse]).best_score

import math
from dataclasses import replace
from statistics import fmean, median

import numpy as np
import pytest

from cnntune.spec.language.space import Range
from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.encoding import SIZES, PointEncoder
from cnntune.worker.search.auto.gaussian_process import GaussianProcess, Observations
from cnntune.worker.search.auto.prior import Prior
from cnntune.worker.search.policy import Estimate, Situation, TrialSnapshot
from cnntune.worker.search.registry import make_policy
from tests.search.tasks import SPACE, Task, points, quality, search, winner

SEEDS = range(3)


def test_reaches_a_good_score_sooner_than_random():
    def seconds(algorithm):
        return median(search(algorithm, Task(seed=seed), target=0.865, max_seconds=400).now for seed in range(5))

    assert seconds("auto") < seconds("random") / 1.5


def test_the_end_of_a_time_budget_goes_to_the_best():
    task = Task()
    chosen = ({"learning_rate": rate, "width": 64, "head": "flat"} for rate in (0.3, 1e-3, 0.1, 0.03, 0.5))
    trials = [
        TrialSnapshot(number, params, TrialState.PAUSED, task.run(params).curve[:2], 2.4, 0.5, 2)
        for number, params in enumerate(chosen, 1)
    ]
    action = make_policy("auto", task.problem).decide(Situation(trials, None, 1.5, 1)).action
    assert (action.number, action.until_epoch) == (2, 3)


def test_prefers_what_is_measured_to_be_quick():
    parameters = SPACE[0], Range(name="delay", min=0.1, max=10, log=True)
    task = Task(parameters, seconds=lambda params: params["delay"])
    assert median(params["delay"] for params in points(search("auto", task, max_seconds=60))) < 0.5


def test_finds_slow_starters_where_early_epochs_mislead():
    def score(params, epoch):
        return 0.5 + 0.1 * epoch / 9 + 0.2 * (params["patience"] - 0.5) * (min(epoch, 5) - 2.5) - 0.5 / epoch

    tasks = (Task((Range(name="patience", min=0, max=1), SPACE[1]), seed, score=score) for seed in SEEDS)
    assert all(winner(search("auto", task, max_seconds=100)).params["patience"] > 0.85 for task in tasks)


def test_avoids_sizes_that_ran_out_of_memory():
    def ending(params):
        if params["width"] > 40:
            return TrialState.OUT_OF_MEMORY, 0
        return TrialState.COMPLETED, 9

    trials = search("auto", Task(ending=ending), max_trials=25).trials
    too_large = [trial.params["width"] for trial in trials if trial.state.broken]
    assert too_large
    assert too_large == sorted(set(too_large), reverse=True)


def test_one_huge_loss_does_not_hide_the_other_scores():
    task = Task(maximize=False, score=lambda p, epoch: -1e30 if p["head"] == "flat" else quality(p) - 0.3 / epoch)
    assert quality(winner(search("auto", task, max_trials=25)).params) > 0.88


def test_scouts_keep_away_from_networks_that_see_little():
    def narrow_scouts(share):
        count = 0
        for seed in range(5):
            task = Task(seed=seed)
            sized = task.problem.estimate

            def estimate(params, sized=sized):
                return replace(sized(params), receptive_share=1 if params["head"] == "flat" else share)

            task.problem = replace(task.problem, estimate=estimate)
            count += sum(params["head"] != "flat" for params in points(search("auto", task, max_trials=4)))
        return count

    assert narrow_scouts(0.15) < narrow_scouts(1) / 2


def test_scouts_are_smaller_where_the_data_set_is_large():
    def scouts(samples):
        task = Task()
        task.estimate = lambda params: Estimate(9, 1_000_000 * params["width"], 1000, 32)
        task.problem = replace(task.problem, estimate=task.estimate, samples=samples)
        return points(search("auto", task, max_trials=3))

    assert scouts(100) == scouts(0)
    assert {params["width"] for params in scouts(100_000)} == {8}
    assert max(params["width"] for params in scouts(100)) > 8


def test_spreads_pending_trials():
    rates = [math.log10(params["learning_rate"]) for params in points(search("auto", max_trials=8, workers=8))]
    assert fmean(abs(rate - fmean(rates)) for rate in rates) > 0.25


def test_rough_rows_agree_with_exact_ones():
    encoder = PointEncoder(Task().problem)
    positions = np.random.default_rng(0).random((100, len(SPACE)))
    exact = encoder.rows([encoder.point(position) for position in positions])
    assert encoder.rough_rows(positions, exact)[:, :-SIZES] == pytest.approx(exact[:, :-SIZES], abs=1e-5)


def test_the_gradient_is_that_of_the_likelihood():
    random, prior = np.random.default_rng(0), Prior(["a", "b"])
    observations = Observations(random.normal(0, 0.4, (6, 2 + SIZES)), random.integers(6, size=15), random.random(15))
    scores = random.normal(size=15)

    def likelihood(theta):
        process = GaussianProcess(prior, theta, observations, scores)
        inverse, alpha = process._inverse, process._alpha
        return (np.linalg.slogdet(inverse)[1] - alpha @ np.linalg.solve(inverse, alpha)) / 2

    steps = 1e-5 * np.eye(len(prior.theta))
    numeric = [(likelihood(prior.theta + step) - likelihood(prior.theta - step)) / 2e-5 for step in steps]
    assert GaussianProcess(prior, prior.theta, observations, scores).gradient() == pytest.approx(numeric, abs=1e-4)


def test_ignores_earlier_trials_that_are_now_over_a_limit():
    earlier = search("grid", Task((SPACE[1],)), max_trials=16).trials
    task = Task((SPACE[1],), feasible=lambda params: params["width"] <= 80)
    assert points(search("auto", task, max_trials=3, earlier=earlier)) == points(
        search("auto", task, max_trials=3, earlier=earlier[:10])
    )

"""`bayesian`: KerasTuner's Gaussian-process oracle."""

import math
import warnings
from collections.abc import Iterator
from itertools import chain
from random import Random
from typing import Any

import numpy as np
from keras_tuner.oracles import BayesianOptimizationOracle
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from threadpoolctl import threadpool_limits

from cnntune.spec.base import Params
from cnntune.worker.search.oracles import OBJECTIVE, oracle_seed, to_params, unit_space
from cnntune.worker.search.points import mutate, seeded
from cnntune.worker.search.policy import Situation, Start, TrialSnapshot
from cnntune.worker.search.random_search import RandomPolicy
from cnntune.worker.search.trials import merit

# KerasTuner's own rule, three points for each parameter, would spend most budgets before the model is ever used.
_MOST_RANDOM_TRIALS = 8
_MOST_FITTED = 200
_MOST_OPTIMISED = 50
"""With more parameters, the oracle's 50 descents by finite differences would take minutes."""
_CANDIDATES = 500


class BayesianPolicy(RandomPolicy):
    def propose(self, situation: Situation) -> Start | None:
        space = self.problem.space
        ended = [
            trial
            for trial in (*situation.earlier, *situation.trials)
            if not trial.state.pending and (trial.curve or trial.state.broken)
        ]
        scores = {merit(self.problem, trial) for trial in ended}
        if len(ended) < min(3 * len(space.parameters), _MOST_RANDOM_TRIALS) or len(scores) < 2:
            return super().propose(situation)
        random = seeded(self.problem, situation)
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Predicted variances")
            oracle = self._oracle(ended, [trial for trial in situation.trials if trial.state.pending], random)
            if len(space.parameters) <= _MOST_OPTIMISED:
                suggested = to_params(space, oracle.populate_space("next")["values"])
                candidates: Iterator[Params] = chain([suggested], self._runners_up(oracle, suggested, random))
            else:
                oracle.gpr.fit(*oracle.observed)
                best = max(ended, key=lambda trial: merit(self.problem, trial))
                candidates = self._runners_up(oracle, best.params, random)
            params = self.points.first_open(candidates)
        return super().propose(situation) if params is None else self.start(params)

    def _oracle(self, ended: list[TrialSnapshot], pending: list[TrialSnapshot], random: Random) -> Any:
        oracle = _Oracle(
            OBJECTIVE,
            num_initial_points=1,
            seed=oracle_seed(random.random()),
            hyperparameters=unit_space(self.problem.space),
        )
        ended = sorted(ended, key=lambda trial: -merit(self.problem, trial))
        if len(ended) > _MOST_FITTED:
            half = _MOST_FITTED // 2
            ended = ended[:half] + random.sample(ended[half:], half)
        oracle.learn(
            self._positions([trial.params for trial in ended]),
            _losses([merit(self.problem, trial) for trial in ended]),
            self._positions([trial.params for trial in pending]),
        )
        return oracle

    def _runners_up(self, oracle: Any, suggested: Params, random: Random) -> Iterator[Params]:
        """Other points, best first by the oracle's own measure, for when its choice is taken or infeasible."""
        space = self.problem.space
        candidates = [space.sample(random) for _ in range(_CANDIDATES)]
        candidates += [mutate(space, suggested, random, rate=0.5) for _ in range(_CANDIDATES)]
        mean, deviation = oracle.gpr.predict(self._positions(candidates), return_std=True)
        yield from (candidates[index] for index in np.argsort(mean - oracle.beta * deviation, kind="stable"))

    def _positions(self, points: list[Params]) -> np.ndarray:
        parameters = self.problem.space.parameters
        rows = [[p.to_unit(params[p.name]) if p.name in params else 0.5 for p in parameters] for params in points]
        return np.array(rows).reshape(len(points), len(parameters))


def _losses(merits: list[float]) -> np.ndarray:
    """Ranks, lowest for the best: broken trials come last, and one huge loss cannot flatten all the others."""
    ordered = np.sort(merits)
    return np.where(np.array(merits) == -math.inf, 1.0, 1 - np.searchsorted(ordered, merits) / len(merits))


class _QuickProcess(GaussianProcessRegressor):
    """Skips the checks on each `predict`, which the oracle calls thousands of times with one point."""

    def predict(self, x: np.ndarray, return_std: bool = False) -> tuple[np.ndarray, np.ndarray]:
        near = self.kernel_(x, self.X_train_)
        variance = 1 - ((near @ self._whitener.T) ** 2).sum(axis=1)
        mean = near @ self.alpha_ * self._spread + self._mean
        return mean, np.sqrt(np.maximum(variance, 0)) * self._spread

    def fit(self, x: np.ndarray, y: np.ndarray) -> "_QuickProcess":
        super().fit(x, y)
        self._mean, self._spread = y.mean(), y.std() or 1.0
        self._whitener = np.linalg.inv(self.L_)
        return self


class _Completed:
    status = "COMPLETED"


class _Oracle(BayesianOptimizationOracle):
    gpr: GaussianProcessRegressor

    def learn(self, ended: np.ndarray, losses: np.ndarray, pending: np.ndarray) -> None:
        settings = self.gpr.get_params(deep=False)
        settings["kernel"].length_scale_bounds = (0.05, 10)
        self.gpr = _QuickProcess(**{**settings, "n_restarts_optimizer": 1})
        self.trials = {str(index): _Completed for index in range(len(ended))}
        self.observed = ended, losses
        if len(pending):
            # A pending trial counts as a little worse than predicted, so that workers spread out.
            mean, deviation = self.gpr.fit(ended, losses).predict(pending)
            self.observed = np.vstack([ended, pending]), np.concatenate([losses, mean + deviation])

    def _vectorize_trials(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observed

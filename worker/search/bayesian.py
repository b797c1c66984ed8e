"""`bayesian`: KerasTuner's Gaussian-process oracle.

The surrogate is scikit-learn's Gaussian process, fitted to the trials' ranks as losses. The oracle minimises its lower
confidence bound, mean - beta * deviation, by descents from random positions.
"""

import math
import warnings
from collections.abc import Iterator
from itertools import chain
from random import Random

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from threadpoolctl import threadpool_limits

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.worker.search.oracles import BayesianOracle, oracle_seed, to_params
from cnntune.worker.search.points import mutate, seeded
from cnntune.worker.search.policy import Situation, Start, TrialSnapshot
from cnntune.worker.search.random_search import RandomPolicy
from cnntune.worker.search.trials import merit

_RANDOM_TRIALS_A_PARAMETER = 3
"""KerasTuner's own rule for how many trials are random."""
_MOST_RANDOM_TRIALS = 8
"""With no cap, that rule would spend most budgets before the surrogate is ever used."""
_MOST_FITTED = 200
"""The time of a fit grows with the cube of the number of trials."""
_MOST_OPTIMISED = 50
"""With more parameters, the oracle's 50 descents by finite differences would take minutes."""
_CANDIDATES = 500
"""When the oracle's choice cannot start, so many random points are ranked, and as many near that choice."""
_LENGTH_SCALE_BOUNDS = (0.05, 10)
"""In units of a parameter's range. On a far shorter scale, a trial would say nothing about its neighbours."""


class BayesianPolicy(RandomPolicy):
    """Starts with random points, and then takes the open point with the best confidence bound."""

    def propose(self, situation: Situation) -> Start | None:
        ended = [trial for trial in (*situation.earlier, *situation.trials) if _has_result(trial)]
        random_trials = min(_RANDOM_TRIALS_A_PARAMETER * len(self.problem.space.parameters), _MOST_RANDOM_TRIALS)
        distinct_merits = {merit(self.problem, trial) for trial in ended}
        if len(ended) < random_trials or len(distinct_merits) < 2:
            return super().propose(situation)
        pending = [trial for trial in situation.trials if trial.state.pending]
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Predicted variances")
            params = self.points.first_open(self._best_first(ended, pending, seeded(self.problem, situation)))
        if params is None:
            return super().propose(situation)
        return self.start(params)

    def _best_first(self, ended: list[TrialSnapshot], pending: list[TrialSnapshot], random: Random) -> Iterator[Params]:
        """The oracle's choice, and then other points in case that one is tried or infeasible."""
        space = self.problem.space
        oracle = self._oracle(ended, pending, random)
        if len(space.parameters) <= _MOST_OPTIMISED:
            suggested = to_params(space, oracle.populate_space("next")["values"])
            return chain([suggested], self._runners_up(oracle, suggested, random))
        oracle.gpr.fit(*oracle.observed)
        best = max(ended, key=lambda trial: merit(self.problem, trial))
        return self._runners_up(oracle, best.params, random)

    def _oracle(self, ended: list[TrialSnapshot], pending: list[TrialSnapshot], random: Random) -> BayesianOracle:
        """An oracle that has observed these trials."""
        oracle = BayesianOracle(self.problem.space, oracle_seed(random.random()))
        oracle.gpr = _QuickProcess.like(oracle.gpr)
        ended = sorted(ended, key=lambda trial: -merit(self.problem, trial))
        if len(ended) > _MOST_FITTED:
            half = _MOST_FITTED // 2
            ended = ended[:half] + random.sample(ended[half:], half)
        positions = self._positions([trial.params for trial in ended])
        losses = _rank_losses([merit(self.problem, trial) for trial in ended])
        if pending:
            # A pending trial counts as a little worse than predicted, so that workers spread out.
            pending_positions = self._positions([trial.params for trial in pending])
            mean, deviation = oracle.gpr.fit(positions, losses).predict(pending_positions)
            positions = np.vstack([positions, pending_positions])
            losses = np.concatenate([losses, mean + deviation])
        oracle.observed = positions, losses
        return oracle

    def _runners_up(self, oracle: BayesianOracle, centre: Params, random: Random) -> Iterator[Params]:
        """Random points and mutations of `centre`, best first by the oracle's own confidence bound."""
        space = self.problem.space
        candidates = [space.sample(random) for _ in range(_CANDIDATES)]
        candidates += [mutate(space, centre, random, rate=0.5) for _ in range(_CANDIDATES)]
        mean, deviation = oracle.gpr.predict(self._positions(candidates), return_std=True)
        for index in np.argsort(mean - oracle.beta * deviation, kind="stable"):
            yield candidates[index]

    def _positions(self, points: list[Params]) -> np.ndarray:
        parameters = self.problem.space.parameters
        rows = [[_position(parameter, params) for parameter in parameters] for params in points]
        return np.array(rows).reshape(len(points), len(parameters))


def _has_result(trial: TrialSnapshot) -> bool:
    return not trial.state.pending and (bool(trial.curve) or trial.state.broken)


def _position(parameter: Parameter, params: Params) -> float:
    """From 0 to 1. A parameter that the point does not use stands in the middle."""
    if parameter.name not in params:
        return 0.5
    return parameter.to_unit(params[parameter.name])


def _rank_losses(merits: list[float]) -> np.ndarray:
    """Ranks up to 1, lowest for the best: broken trials come last, and one huge loss cannot flatten all the others."""
    share_beaten = np.searchsorted(np.sort(merits), merits) / len(merits)
    return np.where(np.array(merits) == -math.inf, 1.0, 1 - share_beaten)


class _QuickProcess(GaussianProcessRegressor):
    """Skips the checks on each `predict`, which the oracle calls thousands of times with one point."""

    @classmethod
    def like(cls, stock: GaussianProcessRegressor) -> "_QuickProcess":
        """With the settings of the oracle's own process, but bounded length scales and one restart of each fit."""
        settings = stock.get_params(deep=False)
        settings["kernel"].length_scale_bounds = _LENGTH_SCALE_BOUNDS
        settings["n_restarts_optimizer"] = 1
        return cls(**settings)

    def fit(self, x: np.ndarray, y: np.ndarray) -> "_QuickProcess":
        super().fit(x, y)
        self._mean = y.mean()
        self._spread = y.std() or 1.0
        self._inverse_cholesky = np.linalg.inv(self.L_)
        return self

    def predict(self, x: np.ndarray, return_std: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The posterior's mean and standard deviation, whatever `return_std` says."""
        covariance = self.kernel_(x, self.X_train_)
        variance = 1 - ((covariance @ self._inverse_cholesky.T) ** 2).sum(axis=1)
        mean = covariance @ self.alpha_ * self._spread + self._mean
        return mean, np.sqrt(np.maximum(variance, 0)) * self._spread

"""The acquisition function: values each candidate by the best model that the search can end with, if it runs next.

This is a two-step look-ahead, akin to the knowledge gradient. It counts a candidate's own result, what that result
would teach, and the features and timings that it leaves behind. So a cheap trial is run when it may change which
expensive one follows, and not when it would take that one's time.

x  the candidate that runs next        y  any model        z  x's result, in standard deviations from its forecast
The *incumbents* are the models that the search has, or is about to have. The *leader* is the best of them.

utility(y)      minus y's expected log error and its handicap, relative to the leader's
shift(x, y)     cov(x's result, y's utility) / sd(x's result)
after(x, y, z)  utility(y) + shift(x, y) z: y's utility once x's result is known
in_hand(x, z)   the highest `after` among x and the incumbents
chance(y)       that y is delivered in the time left.    chance(y | x)  the same, once x has run
price(y)        of y's seconds, as a fall in utility.    price(y | x)   the same, less the features that x has cached
second(x, z)    the highest, over y, of (after(x, y, z) - in_hand(x, z)) chance(y | x) - price(y | x), or 0
ending(x)       the mean over z of in_hand(x, z) + discount * second(x, z)
value(x)        chance(x) ending(x) - price(x)

Means over z are taken by Gauss-Hermite quadrature. Arrays have their axes in the order x, y, z.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnntune.worker.search.pretrained.candidates import Candidate
from cnntune.worker.search.pretrained.durations import Durations
from cnntune.worker.search.pretrained.error_model import ErrorModel

_QUADRATURE_NODES = 7
_OUTCOMES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)
_CHANCES = _WEIGHTS / _WEIGHTS.sum()
_PRICE_OF_ALL_TIME = 0.08
"""What all of the time left is taken to gain in the steps after the two that are looked at."""
_DISCOUNT = 0.985
"""A gain in hand counts for more than one that is only planned."""
_LOGISTIC_SLOPE = 1.7
"""A logistic curve of this slope is close to the normal distribution function."""
_SHORTEST_SECONDS = 1e-3
"""Keeps the logarithm of a time finite."""


@dataclass(frozen=True)
class TimeLeft:
    """The time and the workers that a search can still plan with."""

    seconds: float
    """Until the model has to be delivered."""
    workers: int
    sharers: int
    """How many workers would compute new features together."""


class Appraisal(NamedTuple):
    """What each candidate is worth. Gains are falls in the logarithm of the delivered model's error."""

    value: np.ndarray
    """The gain of running it and the best candidate after it, less the price of their time."""
    own_gain: np.ndarray
    """Its expected improvement over the incumbents, with no second step."""
    information: np.ndarray
    """Its value of information: what running it first adds to the gain of the best single candidate."""
    chance: np.ndarray
    """That it is delivered in time."""


class _Seconds(NamedTuple):
    """The parts of each candidate's time."""

    features: np.ndarray
    """Still to be computed, and shared among workers."""
    own: np.ndarray
    delivery: np.ndarray


class _Timing(NamedTuple):
    """chance and price in the notation above."""

    chance: np.ndarray
    price: np.ndarray


@dataclass
class Lookahead:
    """The models of error and of time at one decision, and what they make of any candidates."""

    errors: ErrorModel
    durations: Durations
    time_left: TimeLeft
    scratch_seconds: dict[Candidate, float]
    """The candidates from scratch, with the seconds that each would get."""

    def utilities(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """Minus each one's expected log error and its handicap."""
        handicaps = np.array([each.handicap for each in candidates])
        return np.asarray(-self.errors.of(candidates).mean - handicaps)

    def optimistic_utilities(self, candidates: Sequence[Candidate], leader: Candidate) -> np.ndarray:
        """An upper confidence bound: each one's utility, plus the standard deviation of its lead over the leader."""
        loadings = self.errors.of([*candidates, leader]).loadings
        return np.asarray(self.utilities(candidates) + np.linalg.norm(loadings[:-1] - loadings[-1], axis=1))

    def seconds_to_score(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """The wall-clock time from now until each would have its score."""
        seconds = self._seconds(candidates)
        return self._wall_clock(seconds.features, seconds.own)

    def seconds_to_delivery(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """The wall-clock time from now until each would be delivered as the winner."""
        seconds = self._seconds(candidates)
        return np.asarray(self._wall_clock(seconds.features, seconds.own) + seconds.delivery)

    def appraise(self, candidates: Sequence[Candidate], incumbents: Sequence[Candidate]) -> Appraisal:
        """Values each of the candidates as x, with each of them as a possible second step."""
        count = len(candidates)
        models = [*candidates, *incumbents]
        utilities = self.utilities(models)
        leader = count + int(utilities[count:].argmax())
        utilities = utilities - utilities[leader]
        after = utilities[None, :, None] + self._shifts(models, count, leader)[:, :, None] * _OUTCOMES

        own_result = after[np.arange(count), np.arange(count)]
        best_incumbent = after[:, count:].max(1)
        in_hand = np.maximum(own_result, best_incumbent)
        own_gain = (in_hand - best_incumbent) @ _CHANCES

        now, then = self._timings(candidates, models[leader])
        improvements = (after[:, :count] - in_hand[:, None]).clip(0)
        second = (improvements * then.chance[..., None] - then.price[..., None]).max(1).clip(0)
        ending = (in_hand + _DISCOUNT * second) @ _CHANCES
        best_single = max(float((utilities[:count] * now.chance - now.price).max()), 0.0)
        return Appraisal(
            value=now.chance * ending - now.price,
            own_gain=own_gain,
            information=ending - _DISCOUNT * best_single,
            chance=now.chance,
        )

    def _shifts(self, models: Sequence[Candidate], count: int, leader: int) -> np.ndarray:
        """shift(x, y), with the first `count` models as x and all of them as y."""
        forecast = self.errors.of(models)
        covariance = forecast.loadings[:count] @ (forecast.loadings - forecast.loadings[leader]).T
        covariance[np.diag_indices(count)] += forecast.residual[:count] ** 2
        variance = (forecast.loadings**2).sum(1) + forecast.residual**2 + forecast.noise**2
        return np.asarray(covariance / np.sqrt(variance[:count, None]))

    def _timings(self, candidates: Sequence[Candidate], leader: Candidate) -> tuple[_Timing, _Timing]:
        """The chance and price of each candidate y: if it runs now, and if it runs after each x."""
        seconds_left = self.time_left.seconds
        price_a_second = _PRICE_OF_ALL_TIME / (seconds_left * self.time_left.workers)
        features, own, delivery = self._seconds(candidates)
        # A candidate may lose, and there must then be time to deliver the leader.
        delivery = np.maximum(delivery, self._seconds([leader]).delivery)
        deviation, deviation_then = self.durations.deviations(candidates)

        to_score = self._wall_clock(features, own)
        now = _Timing(_chance_in_time(to_score + delivery, seconds_left, deviation), (features + own) * price_a_second)

        # x is taken to run late by half a deviation.
        left_then = seconds_left - to_score[:, None] * (1 + deviation[:, None] / 2)
        features_then = features - self._shared_features(candidates)
        needed_then = self._wall_clock(features_then, own) + delivery
        then = _Timing(_chance_in_time(needed_then, left_then, deviation_then), (features_then + own) * price_a_second)
        return now, then

    def _wall_clock(self, features: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.asarray(features / self.time_left.sharers + own)

    def _seconds(self, candidates: Sequence[Candidate]) -> _Seconds:
        rows = []
        for each in candidates:
            duration = self.durations.of(each)
            own = self.scratch_seconds.get(each, duration.own)
            features = sum(self.durations.uncached(each))
            if each.is_solved:
                rows.append((features, own, duration.delivery))
            else:
                # No worker helps with the features of a trial that goes on to train alone.
                rows.append((0.0, features + own, duration.delivery))
        return _Seconds(*np.array(rows).T)

    def _shared_features(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """For each x and y, the seconds of y's features that x would have computed."""
        needed_by: dict[object, list[tuple[int, float]]] = {}
        for place, each in enumerate(candidates):
            for key, seconds in zip(each.features, self.durations.uncached(each), strict=True):
                if seconds and each.is_solved:
                    needed_by.setdefault(key, []).append((place, seconds))
        shared = np.zeros((len(candidates), len(candidates)))
        for needs in needed_by.values():
            places = [place for place, _ in needs]
            uncached = [seconds for _, seconds in needs]
            shared[np.ix_(places, places)] += np.minimum.outer(uncached, uncached)
        return shared


def _chance_in_time(needed: np.ndarray, left: np.ndarray | float, deviation: np.ndarray) -> np.ndarray:
    """The chance that work ends within `left` seconds, where its time is log-normal about `needed`."""
    room = np.log(np.maximum(left, _SHORTEST_SECONDS) / np.maximum(needed, _SHORTEST_SECONDS))
    return np.asarray((1 + np.tanh(_LOGISTIC_SLOPE * room / deviation / 2)) / 2)

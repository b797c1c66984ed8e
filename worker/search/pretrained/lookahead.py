"""Values each piece of work by the best model that the search can end with, if it does that work next.

That counts the work's own result, what the result would teach, and the features and timings that it leaves behind.
So a cheap trial is run when it may change which expensive one follows, and not when it would take that one's time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnntune.worker.search.pretrained.candidates import Candidate
from cnntune.worker.search.pretrained.error_model import ErrorModel
from cnntune.worker.search.pretrained.prices import Prices

# What a trial may show, in standard deviations.
_OUTCOMES, _CHANCES = np.polynomial.hermite_e.hermegauss(7)
_CHANCES = _CHANCES / _CHANCES.sum()
_PRICE_OF_ALL_TIME = 0.08
"""What the time left would gain in the steps after the two that are looked at."""
_LATER = 0.985
"""A gain in hand counts for more than one that is only planned."""
_LOGISTIC = 1.7
"""A logistic curve of this slope is close to the normal distribution function."""


@dataclass(frozen=True)
class TimeLeft:
    seconds: float
    """Until the model has to be delivered."""
    workers: int
    sharers: int
    """How many workers would compute new features together."""


class Appraisal(NamedTuple):
    """For each candidate. Gains are falls in the logarithm of the delivered model's error."""

    value: np.ndarray
    """The gain of doing it and the best thing after it, less the price of their time."""
    own_gain: np.ndarray
    lesson: np.ndarray
    """What it adds to the gain of the best single piece of work."""
    chance: np.ndarray
    """Of ending in time."""


@dataclass
class Lookahead:
    forecast: ErrorModel
    prices: Prices
    clock: TimeLeft
    scratch_seconds: dict[Candidate, float]
    """What the work from scratch that is on offer would take."""

    def merits(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """Higher is better."""
        return np.asarray(-self.forecast.of(candidates).mean - _penalties(candidates))

    def hopes(self, candidates: Sequence[Candidate], leader: Candidate) -> np.ndarray:
        """The merits if each turns out a standard deviation better than expected, beside the leader."""
        loadings = self.forecast.of([*candidates, leader]).loadings
        return np.asarray(self.merits(candidates) + np.linalg.norm(loadings[:-1] - loadings[-1], axis=1))

    def seconds(self, candidates: Sequence[Candidate], *, delivered: bool = True) -> np.ndarray:
        """On the clock, from now until each would be delivered, or only have its score."""
        features, own, closing = self._times(candidates)
        return np.asarray(features / self.clock.sharers + own + closing * delivered)

    def appraise(self, candidates: Sequence[Candidate], held: Sequence[Candidate]) -> Appraisal:
        """`held` are the models that the search has, or is about to have."""
        count, everything = len(candidates), [*candidates, *held]
        predicted, merits = self.forecast.of(everything), self.merits(everything)
        leader = count + int(merits[count:].argmax())
        merits = merits - merits[leader]
        # shifts[x, y]: how far y's merit moves beside the leader's, for each standard deviation of x's result.
        covariance = predicted.loadings[:count] @ (predicted.loadings - predicted.loadings[leader]).T
        covariance[np.diag_indices(count)] += predicted.luck[:count] ** 2
        variance = (predicted.loadings**2).sum(1) + predicted.luck**2 + predicted.noise**2
        shifts = covariance / np.sqrt(variance[:count, None])
        after = merits[None, :, None] + shifts[:, :, None] * _OUTCOMES
        own = after[np.arange(count), np.arange(count)]
        in_hand = np.maximum(own, after[:, count:].max(1))
        own_gain = (in_hand - after[:, count:].max(1)) @ _CHANCES

        chance, price, next_chance, next_price = self._odds(candidates, everything[leader])
        further = (after[:, :count] - in_hand[:, None]).clip(0) * next_chance[..., None] - next_price[..., None]
        ending = (in_hand + _LATER * further.max(1).clip(0)) @ _CHANCES
        alone = max(float((merits[:count] * chance - price).max()), 0.0)
        return Appraisal(chance * ending - price, own_gain, ending - _LATER * alone, chance)

    def _odds(self, candidates: Sequence[Candidate], leader: Candidate) -> tuple[np.ndarray, ...]:
        """The chance of ending in time and the price of that time: now, and after the candidate of each row."""
        clock, (features, own, closing) = self.clock, self._times(candidates)
        closing = np.maximum(closing, self._times([leader])[2])
        doubt, next_doubt = self.prices.doubts(candidates)
        seconds = features / clock.sharers + own
        next_features = features - self._shared_features(candidates)
        next_seconds = next_features / clock.sharers + own + closing
        left = clock.seconds - seconds[:, None] * (1 + doubt[:, None] / 2)
        a_second = _PRICE_OF_ALL_TIME / (clock.seconds * clock.workers)
        return (
            _chance(seconds + closing, clock.seconds, doubt),
            (features + own) * a_second,
            _chance(next_seconds, left, next_doubt),
            (next_features + own) * a_second,
        )

    def _times(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """Three rows: the features that are still to be computed, the trial's own work, and its delivery."""
        rows = []
        for each in candidates:
            price = self.prices.of(each)
            own = self.scratch_seconds.get(each, price.own)
            features = sum(self.prices.unpaid(each))
            # No worker helps with the features of a trial that goes on to train alone.
            rows.append((features, own, price.closing) if each.is_solved else (0.0, features + own, price.closing))
        return np.array(rows).T

    def _shared_features(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """[x, y]: the seconds of y's features that x would have computed."""
        users: dict[object, list[tuple[int, float]]] = {}
        for place, each in enumerate(candidates):
            for key, seconds in zip(each.features, self.prices.unpaid(each), strict=True):
                if seconds and each.is_solved:
                    users.setdefault(key, []).append((place, seconds))
        shared = np.zeros((len(candidates),) * 2)
        for found in users.values():
            places, unpaid = map(list, zip(*found, strict=True))
            shared[np.ix_(places, places)] += np.minimum.outer(unpaid, unpaid)
        return shared


def _chance(needed: np.ndarray, left: np.ndarray | float, doubt: np.ndarray) -> np.ndarray:
    room = np.log(np.maximum(left, 1e-3) / np.maximum(needed, 1e-3))
    return np.asarray((1 + np.tanh(_LOGISTIC * room / doubt / 2)) / 2)


def _penalties(candidates: Sequence[Candidate]) -> np.ndarray:
    return np.array([each.handicap for each in candidates])

"""The acquisition function: how much it is worth to train each candidate next, and up to which epoch.

A candidate is a new point or a paused trial. Scores are on the surrogate's warped scale.

c  candidates        l  the lengths of the next look that are weighed for each
done       c      the epochs that it has had
end        c      the last epoch that it can reach: its full length, or less if the time runs out
looks      c x l  the epoch at which the look would end
threshold         the best score so far, plus a margin

cost of the look = setup + (looks - done) * seconds an epoch
cost of the rest = resuming + (end - looks) * seconds an epoch
rate             = the highest, over the looks, of the expected improvement of the score at `end` over the threshold,
                   per expected second. `improvement.py` computes it from the surrogate's forecast and these costs

A new point's setup includes a price for using up the trial budget, and its rate is lowered by its risk of breaking.
Scouts have a rate of their own, since there are no scores to improve on yet.
"""

from dataclasses import dataclass

import numpy as np

from cnntune.worker.search.auto.costs import Costs
from cnntune.worker.search.auto.encoding import SIZES, PointEncoder
from cnntune.worker.search.auto.gaussian_process import UNOBSERVED
from cnntune.worker.search.auto.history import History
from cnntune.worker.search.auto.improvement import improvement_per_second
from cnntune.worker.search.auto.prior import Prior
from cnntune.worker.search.auto.risks import Risks
from cnntune.worker.search.auto.surrogate import Surrogate
from cnntune.worker.search.auto.surrogate_data import progress
from cnntune.worker.search.policy import Problem, Situation

# Short looks drop poor points sooner. Long ones pay less for pausing, and are misled less by early epochs.
_FIRST_LOOKS = np.array([1, 2, 5])
"""Where a new point's look may end, in units of a thirtieth of its length, but of 1 to 4 epochs."""
_UNITS_A_TRIAL = 30
_LONGEST_UNIT = 4
_LATER_LOOKS = np.array([1.4, 2, 4])
"""Where a paused trial's look may end, in multiples of the epochs that it has had."""
_NEARLY_THE_END = 1.2
"""A look that comes within this factor of the end goes all the way, which saves a pause."""

# A scout's rate. `benchmarks/replay_start.py` measures these.
_SCOUT_PRIOR_WEIGHT = 1.5
_SCOUT_DISTANCE_WEIGHT = 2.5
_SCOUT_FARTHEST = 2
"""A greater distance from the other trials gains a scout nothing."""
_SCOUT_COST_POWER = 1.8
_SCOUT_CHEAP_QUANTILE = 0.08
"""All points below this quantile of cost count as equally cheap: the very cheapest are alike, and seldom any good."""

# The margin, in standard deviations of the scores. Early on it is wide: later trials will pass a small gain anyway.
_MARGIN = 0.05
_EARLY_MARGIN = 0.7
_EARLY_TRIALS = 10
"""The early margin falls by a factor of e with every so many trials."""

_HALF_PRICE_TRIALS = 8
"""With so many trials left, using one up is priced at half of a typical full training."""
_TIME_PRICE_DIVISOR = 4
"""Under a time budget too, the price is at most about a quarter of the workers' time for each trial left."""
_LOWEST_PRICE = 0.02
"""The least that a new trial is priced at, in typical full trainings."""
_OUT_OF_TIME = 1e-6
"""The factor on the rate of a candidate for which no epoch fits in the time left."""


@dataclass(frozen=True)
class Ratings:
    """For each candidate, the best way to train it next."""

    rate: np.ndarray
    """The acquisition value. More is better."""
    until_epoch: np.ndarray
    """Where its next look should end."""
    lead: np.ndarray
    """By how many standard deviations it is expected to end above the best score."""


class Acquisition:
    """Fits the surrogate, the costs and the risks to a history, and rates candidates by them."""

    def __init__(self, problem: Problem, encoder: PointEncoder, situation: Situation, history: History) -> None:
        self._encoder = encoder
        self._situation = situation
        self._history = history
        self._samples = problem.samples
        self._prior = Prior(encoder.names)
        self._surrogate = Surrogate(self._prior, history)
        self._costs = Costs(history.trials, history.rows, encoder.typical)
        self.risks = Risks(history.trials, history.rows, relevance=1 / self._prior.length_scales)
        self.note = self._surrogate.note
        """To be stored with the chosen trial, so that the next decision's fit goes on from this one's."""

    def rate_paused(self) -> Ratings:
        """Rates the history's paused trials, in their order."""
        paused = self._history.paused
        rows = self._history.rows[paused]
        done = np.array([len(self._history.trials[index].curve) for index in paused], float)
        measured = self._costs.measured[paused]
        epoch_seconds = np.where(np.isnan(measured), self._costs.per_epoch(rows), measured)
        looks = np.maximum(np.ceil(done[:, None] * _LATER_LOOKS), done[:, None] + 1)
        return self._rate(rows, self._surrogate.paused, done, looks, epoch_seconds, self._costs.resume_seconds)

    def rate_new(self, rows: np.ndarray) -> Ratings:
        """Rates points that have not been tried."""
        observed_as = np.full(len(rows), UNOBSERVED)
        done = np.zeros(len(rows))
        setup_seconds = self._costs.start_seconds + self._price_of_a_trial()
        looks = self._first_looks(rows)
        ratings = self._rate(rows, observed_as, done, looks, self._costs.per_epoch(rows), setup_seconds)
        # Squaring shuns risky points more than their expected loss alone would.
        ratings.rate[:] *= self.risks.chance_of_success(rows) ** 2
        return ratings

    def rate_scouts(self, rows: np.ndarray) -> Ratings:
        """Rates points for the first few trials: by the prior, by their distance from the others, and by their cost."""
        cheap = np.quantile(self._costs.per_epoch(self._encoder.reference), _SCOUT_CHEAP_QUANTILE)
        shortest_look = np.minimum(self._first_looks(rows)[:, 0], self._encoder.lengths(rows))
        return Ratings(self.scout_rates(rows, cheap), shortest_look.astype(int), lead=np.zeros(len(rows)))

    def scout_rates(self, rows: np.ndarray, least_cost: float = 0.0) -> np.ndarray:
        """The rate of each row as a scout, where no epoch counts as cheaper than `least_cost`."""
        prior_mean = self._prior.mean(rows, progress=np.zeros(1))[:, 0]
        distances = np.linalg.norm(rows[:, None, :-SIZES] - self._history.rows[:, :-SIZES], axis=2)
        nearest = distances.min(axis=1, initial=_SCOUT_FARTHEST)
        promise = prior_mean * _SCOUT_PRIOR_WEIGHT + _SCOUT_DISTANCE_WEIGHT * nearest / self._prior.distance_unit
        cost = np.maximum(self._costs.per_epoch(rows), least_cost)
        return np.asarray(np.exp(promise) * self.risks.chance_of_success(rows) / cost**_SCOUT_COST_POWER)

    def rough_seconds(self, rows: np.ndarray) -> np.ndarray:
        """About how long an epoch of each row takes on one core, even before any has been timed."""
        return self._costs.rough_seconds(rows, self._samples)

    def _rate(
        self,
        rows: np.ndarray,
        observed_as: np.ndarray,
        done: np.ndarray,
        looks: np.ndarray,
        epoch_seconds: np.ndarray,
        setup_seconds: float,
    ) -> Ratings:
        """Rates each candidate by its best look. `observed_as` is its index in the surrogate, or `UNOBSERVED`."""
        is_new = observed_as == UNOBSERVED
        lengths = self._encoder.lengths(rows)
        reachable = np.minimum(lengths, done + self._epochs_in_time(is_new, epoch_seconds))
        end = np.maximum(reachable, done + 1)[:, None]
        looks = np.where(_NEARLY_THE_END * looks >= end, end, looks)
        fidelities = progress(np.hstack([looks, end]), lengths[:, None])
        forecast = self._surrogate.process.forecast(rows, observed_as, fidelities)

        look_seconds = setup_seconds + (looks - done[:, None]) * epoch_seconds[:, None]
        resume_seconds = np.where(looks < end, self._costs.resume_seconds, 0)
        rest_seconds = (end - looks) * epoch_seconds[:, None] + resume_seconds

        best_score = self._surrogate.best_score
        margin = _MARGIN + _EARLY_MARGIN * np.exp(-len(self._history.trials) / _EARLY_TRIALS)
        rates = improvement_per_second(forecast, best_score + margin, look_seconds, rest_seconds)
        best_look = np.arange(len(rows)), rates.argmax(axis=1)
        lead = (forecast.mean[:, -1] - best_score) / np.sqrt(forecast.variance[:, -1])
        # Where no epoch fits in the time left, a paused trial still has a better chance than a new one.
        late_factor = np.where(is_new, _OUT_OF_TIME**2, _OUT_OF_TIME)
        rate = rates[best_look] * np.where(reachable > done, 1, late_factor)
        return Ratings(rate, looks[best_look].astype(int), lead)

    def _epochs_in_time(self, is_new: np.ndarray, epoch_seconds: np.ndarray) -> np.ndarray | float:
        """How many more epochs of each candidate fit in the time budget. No limit, until an epoch has been timed."""
        if self._situation.seconds_left is None or not self._costs.is_timed:
            return np.inf
        setup_seconds = np.where(is_new, self._costs.start_seconds, self._costs.resume_seconds)
        return np.asarray(np.floor((self._situation.seconds_left - setup_seconds) / epoch_seconds))

    def _first_looks(self, rows: np.ndarray) -> np.ndarray:
        """For each new point, the epochs at which its first look may end, shortest first."""
        lengths = self._encoder.lengths(rows)
        if not self._encoder.resumable:
            return lengths[:, None]
        unit = np.clip(lengths / _UNITS_A_TRIAL, 1, _LONGEST_UNIT)
        return np.asarray(np.ceil(unit[:, None] * _FIRST_LOOKS))

    def _price_of_a_trial(self) -> float:
        """Seconds that stand for using up one of the trials left: the fewer there are, the dearer."""
        reference = self._encoder.reference
        full_training = float(np.median(self._costs.per_epoch(reference) * self._encoder.lengths(reference)))
        lowest = _LOWEST_PRICE * full_training
        trials_left = self._situation.trials_left
        if trials_left is None:
            return lowest
        price = full_training * _HALF_PRICE_TRIALS / (_HALF_PRICE_TRIALS + trials_left)
        if self._situation.seconds_left is not None:
            # Trials that the time will not suffice for are not scarce.
            worker_seconds = self._situation.seconds_left * self._situation.workers
            price = min(price, worker_seconds / (_TIME_PRICE_DIVISOR * trials_left + 1))
        return max(price, lowest)

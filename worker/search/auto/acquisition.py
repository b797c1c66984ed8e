"""What the trials so far say about any further training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnntune.spec.glances import Glance
from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.costs import Costs
from cnntune.worker.search.auto.encoding import SIZES, PointEncoder
from cnntune.worker.search.auto.gain import gain_rates
from cnntune.worker.search.auto.gaussian_process import GaussianProcess, Observations, Prior
from cnntune.worker.search.auto.risks import Risks
from cnntune.worker.search.auto.surrogate_data import gather, progress
from cnntune.worker.search.policy import Json, Problem, Situation, TrialSnapshot
from cnntune.worker.search.trials import merit

# A look is a stretch of epochs after which a trial is judged again: multiples of a first unit, or of the epochs done.
_FIRST_LOOKS = np.array([1, 2, 5])
_LATER_LOOKS = np.array([1.4, 2, 4])
_UNITS_A_TRIAL = 30
_LONGEST_UNIT = 4
# How a scout weighs the prior, its distance from the others, and any cost above the cheapest twelfth's.
_TRUST = 1.5
_APART = 2.5
_THRIFT = 1.8
_CHEAP = 0.08
# A gain counts from this far above the best score, in standard deviations of the scores.
_MARGIN = 0.05
_EARLY_MARGIN = 0.7
_LOWEST_PRICE = 0.02
_UNLIKELY = 1e-6


@dataclass(frozen=True)
class Offers:
    """For each candidate, the best way to train it next."""

    rate: np.ndarray
    until_epoch: np.ndarray
    """0 is a glance."""
    lead: np.ndarray
    """By how many standard deviations it is expected to end above the best score."""


class Acquisition:
    """Trials are known by their index: the search's own come first, and the earlier search's after them."""

    def __init__(self, problem: Problem, features: PointEncoder, situation: Situation, rows: np.ndarray) -> None:
        self._features, self._situation, self.rows = features, situation, rows
        self._trials = trials = [*situation.trials, *situation.earlier]
        self._lengths = features.lengths(rows)
        glance = problem.glance or Glance()
        # Each trial that the user counts should get a score.
        may_glance = features.resumable and situation.trials_left is None
        self._first, self._glance_cost = glance.worth if may_glance else 1.0, glance.cost
        sign = 1 if problem.maximize else -1
        self.merits = np.array([_promise(problem, t, sign) if may_glance else merit(problem, t) for t in trials])
        self.paused = [index for index, trial in enumerate(situation.trials) if trial.state is TrialState.PAUSED]
        pending = [index for index, trial in enumerate(situation.trials) if trial.state.pending]
        self._costs = Costs(trials, rows, features.typical, self._glance_cost)
        needed = self.paused + pending
        self._evidence = evidence = gather(trials, self.merits, rows, self._lengths, sign, needed, self._first)
        self._prior = Prior(features.names)
        self.risks = Risks(trials, rows, 1 / self._prior.scales)
        self._process, self.note = self._fit(situation.trials)
        # An earlier search's scores teach, but are not this search's to keep.
        counts = [index < len(situation.trials) and not trials[index].state.broken for index in evidence.chosen]
        self._bar = float(evidence.scores[np.array(counts, bool)[evidence.observations.trial]].max(initial=-1.0))
        if pending:
            self._allow_for(pending)

    def of_paused(self) -> Offers:
        done = np.array([len(self._trials[index].curve) for index in self.paused], float)
        rows, measured = self.rows[self.paused], self._costs.measured[self.paused]
        per_epoch = np.where(np.isnan(measured), self._costs.per_epoch(rows), measured)
        looks = np.maximum(np.ceil(done[:, None] * _LATER_LOOKS), done[:, None] + 1)
        return self._offers(rows, np.arange(len(rows)), done, looks, per_epoch, self._costs.resume)

    def of_scouts(self, rows: np.ndarray) -> Offers:
        """For the first few trials, which only scout: quick, plausible, and unlike each other."""
        looks = self._first_looks(rows)[:, 0]
        apart = np.linalg.norm(rows[:, None, :-SIZES] - self.rows[:, :-SIZES], axis=2).min(axis=1, initial=2)
        promise = self._prior.mean(rows, np.zeros(1))[:, 0] * _TRUST + _APART * apart / self._prior.width
        # Cheap is enough: the very cheapest points are all alike, and seldom any good.
        cheap = np.quantile(self._costs.per_epoch(self._features.reference), _CHEAP)
        cost = np.maximum(self._costs.per_epoch(rows), cheap)
        rate = np.exp(promise) * self.risks.chance_of_success(rows) / cost**_THRIFT
        return Offers(rate, np.minimum(looks, self._features.lengths(rows)).astype(int), np.zeros(len(rows)))

    def _first_looks(self, rows: np.ndarray) -> np.ndarray:
        if not self._features.resumable:
            return self._features.lengths(rows)[:, None]
        unit = np.clip(self._features.lengths(rows) / _UNITS_A_TRIAL, 1, _LONGEST_UNIT)
        looks: np.ndarray = np.ceil(unit[:, None] * _FIRST_LOOKS)
        return np.insert(looks, 0, self._first, axis=1) if self._first < 1 else looks

    def of_new(self, rows: np.ndarray) -> Offers:
        looks = self._first_looks(rows)
        setup = self._costs.start + self._price_of_a_trial()
        offers = self._offers(
            rows, np.full(len(rows), -1), np.zeros(len(rows)), looks, self._costs.per_epoch(rows), setup
        )
        offers.rate[:] *= self.risks.chance_of_success(rows) ** 2
        return offers

    def _offers(
        self, rows: np.ndarray, trial: np.ndarray, done: np.ndarray, looks: np.ndarray, pace: np.ndarray, setup: float
    ) -> Offers:
        lengths = self._features.lengths(rows)
        reach = lengths
        if self._situation.seconds_left is not None and self._costs.is_timed:
            overhead = np.where(trial < 0, self._costs.start, self._costs.resume)
            reach = np.minimum(lengths, done + np.floor((self._situation.seconds_left - overhead) / pace))
        end = np.maximum(reach, done + 1)[:, None]
        looks = np.where(1.2 * looks >= end, end, looks)
        places = progress(np.hstack([looks, end]), lengths[:, None], self._first)
        forecast = self._process.forecast(rows, trial, places)
        # A glance has a cost of its own, and saves none of the epochs after it.
        look = setup + np.where(looks < 1, self._glance_cost, looks - done[:, None]) * pace[:, None]
        rest = (end - np.floor(looks)) * pace[:, None] + self._costs.resume * (looks < end)
        # Early on a small gain is worth nothing, since later trials will pass it anyway.
        margin = _MARGIN + _EARLY_MARGIN * np.exp(-len(self._trials) / 10)
        rates = gain_rates(forecast, self._bar + margin, look, rest)
        best = np.arange(len(rows)), rates.argmax(axis=1)
        lead = (forecast.mean[:, -1] - self._bar) / np.sqrt(forecast.variance[:, -1])
        # Where no epoch fits in the time left, a paused trial still has a better chance than a new one.
        chance = np.where(reach > done, 1, np.where(trial < 0, _UNLIKELY**2, _UNLIKELY))
        return Offers(rates[best] * chance, looks[best].astype(int), lead)

    def _fit(self, trials: Sequence[TrialSnapshot]) -> tuple[GaussianProcess, Json]:
        """Takes the fit a few steps on from the newest note, which spreads its cost over the decisions."""
        size = len(self._prior.settings)
        notes = (trial.note for trial in trials if len(trial.note.get("settings", ())) == size)
        first: Json = {"step": 0, "settings": self._prior.settings}
        newest = max(notes, key=lambda note: note["step"], default=first)
        observations, scores = self._evidence.observations, self._evidence.scores
        process = GaussianProcess(self._prior, np.array(newest["settings"]), observations, scores)
        for _ in range(2 if len(scores) < 80 else 1):
            process = GaussianProcess(self._prior, process.refined(), observations, scores)
        return process, {"step": newest["step"] + 1, "settings": process.settings.round(2).tolist()}

    def _allow_for(self, pending: list[int]) -> None:
        """Takes pending trials to turn out as expected, which makes their neighbours less interesting."""
        observations, scores = self._evidence.observations, self._evidence.scores
        trial = len(self.paused) + np.arange(len(pending))
        until = np.array([max(self._trials[index].until_epoch, self._first) for index in pending], float)
        places = progress(until, self._lengths[pending], self._first)
        expected = self._process.forecast(self.rows[pending], trial, places[:, None]).mean[:, 0]
        observations = Observations(
            observations.rows,
            np.concatenate([observations.trial, trial]),
            np.concatenate([observations.progress, places]),
        )
        self._process = GaussianProcess(
            self._prior, self._process.settings, observations, np.concatenate([scores, expected])
        )
        self._bar = max(self._bar, expected.max())

    def _price_of_a_trial(self) -> float:
        """Seconds that stand for using up one of the trials left: the fewer there are, the dearer."""
        left, seconds, reference = self._situation.trials_left, self._situation.seconds_left, self._features.reference
        training = float(np.median(self._costs.per_epoch(reference) * self._features.lengths(reference)))
        price = 0.0 if left is None else training * 8 / (8 + left)
        if left is not None and seconds is not None:
            price = min(price, seconds * self._situation.workers / (4 * left + 1))
        return max(price, _LOWEST_PRICE * training)


def _promise(problem: Problem, trial: TrialSnapshot, sign: int) -> float:
    """Its merit or, until it has an epoch, that of its glance."""
    is_glanced = trial.glance and not trial.curve and not trial.state.broken
    return sign * trial.glance.score if trial.glance and is_glanced else merit(problem, trial)

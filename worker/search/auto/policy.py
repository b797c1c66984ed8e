"""Weighs the paused trials against new points, and picks one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from cnntune.spec.base import Params
from cnntune.worker.search.auto.acquisition import Acquisition, Ratings
from cnntune.worker.search.auto.candidates import draw_positions, half_steps
from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.auto.history import History
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Action, Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.trials import may_start, merit, pause_at, wait_or_finish

_SCOUTS = 3
"""So many trials start before any is resumed. An earlier search's trials count."""
_QUICK_SECONDS = 3
"""A scout is made smaller while an epoch of it would take one core longer than this."""
_RESUME_BONUS = 1.5
"""The factor on a paused trial's rate: training on also shows how curves end, which the rate leaves out."""
_LEADER_BONUS = 4.0
"""The factor for the best trial so far. More gives a well-trained model sooner, and explores less."""
_HOPELESS = -1.3
"""Once no point may start, a trial that is expected to end this many deviations below the best is not resumed."""
_MOST_PAUSED = 24
"""So many paused trials, and one more for each worker, keep their checkpoints."""

# These bound the time of a decision, most of all where each estimate builds a Keras model.
_MOST_CHECKED = 40
"""How many of the best candidates are checked for being open."""
_SHORTLIST = 6
"""How many open candidates are rated again on their exact sizes."""
_MOST_SHRINKING_STEPS = 4
_MOST_SHRINKING_POINTS = 40
"""How many neighbours of a slow scout are sized in one step."""
_MOST_EARLIER = 200
_MOST_EARLIER_IF_COSTLY = 40


class _RatedStart(NamedTuple):
    start: Start
    rate: float


class AutoPolicy:
    """Starts the new point, or resumes the paused trial, with the highest expected improvement per second."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._points = Points(problem)
        self._encoder = PointEncoder(problem)
        self._threads = ThreadpoolController()
        # Caches: a trial's point never changes, and nor does an earlier search.
        self._own_rows = self._encoder.rows([])
        self._earlier_rows = self._encoder.rows([])
        self._earlier: list[TrialSnapshot] | None = None

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        situation = replace(situation, earlier=self._usable(situation.earlier))
        random = seeded(self._problem, situation)
        # These matrices are small: more threads would only spin against the training's own.
        with self._threads.limit(limits=1, user_api="blas"):
            history = History(self._problem, self._encoder, situation, self._all_rows(situation))
            acquisition = Acquisition(self._problem, self._encoder, situation, history)
            new = None
            if may_start(situation):
                new = self._best_new_point(history, acquisition, random)
            if not history.paused:
                return Decision(_start_or_rest(new, situation))
            return self._weigh_paused(situation, history, acquisition, new, random)

    def _weigh_paused(
        self, situation: Situation, history: History, acquisition: Acquisition, new: _RatedStart | None, random: Random
    ) -> Decision:
        """Resumes the best paused trial that beats the new point, and drops those that are too many to keep."""
        paused = [history.trials[index] for index in history.paused]
        ratings = acquisition.rate_paused()
        is_leader = np.array(history.paused) == history.leader()
        is_worthy = _is_worth_resuming(ratings, is_leader, new, history)
        best_first = np.argsort(-ratings.rate, kind="stable")
        worthy = best_first[is_worthy[best_first]].tolist()
        kept = {*best_first[: _MOST_PAUSED + situation.workers], *np.flatnonzero(is_leader)}
        if worthy:
            chosen = worthy[0]
            if situation.salt:
                # Workers that collided spread over the best few.
                chosen = random.choice(worthy[: situation.workers])
            kept.add(chosen)
            until = pause_at(self._problem, paused[chosen].params, int(ratings.until_epoch[chosen]))
            action: Action = Resume(paused[chosen].number, until, acquisition.note)
        else:
            action = _start_or_rest(new, situation)
        return Decision(action, drop=[trial.number for place, trial in enumerate(paused) if place not in kept])

    def _best_new_point(self, history: History, acquisition: Acquisition, random: Random) -> _RatedStart | None:
        """The best open point that was found, or None when the space is exhausted."""
        rate_rows = acquisition.rate_new
        if len(history.trials) < _SCOUTS or not np.isfinite(history.merits).any():
            rate_rows = acquisition.rate_scouts
        points = self._shortlist(history, acquisition, rate_rows, random)
        if not points:
            return None
        ratings = rate_rows(self._encoder.rows(points))
        best = int(ratings.rate.argmax())
        point = points[best]
        if len(history.trials) < _SCOUTS and not self._problem.costly_estimates:
            point = self._shrunk(point, acquisition)
            ratings, best = rate_rows(self._encoder.rows([point])), 0
        until = pause_at(self._problem, point, int(ratings.until_epoch[best]))
        return _RatedStart(Start(point, until, acquisition.note), float(ratings.rate[best]))

    def _shrunk(self, scout: Params, acquisition: Acquisition) -> Params:
        """Makes a slow scout quicker, one parameter at a time. Random draws seldom reach a space's cheap corner."""
        for _ in range(_MOST_SHRINKING_STEPS):
            [seconds] = acquisition.rough_seconds(self._encoder.rows([scout]))
            if seconds <= _QUICK_SECONDS:
                break
            neighbours = map(self._encoder.point, half_steps(self._encoder.positions([scout])[0]))
            points = [scout, *filter(self._points.is_open, islice(neighbours, _MOST_SHRINKING_POINTS))]
            rows = self._encoder.rows(points)
            is_quicker = acquisition.rough_seconds(rows) < seconds
            rates = acquisition.scout_rates(rows)
            best = int(np.where(is_quicker, rates, 0).argmax())
            if rates[best] <= rates[0]:
                break
            scout = points[best]
        return scout

    def _shortlist(
        self, history: History, acquisition: Acquisition, rate_rows: Callable[[np.ndarray], Ratings], random: Random
    ) -> list[Params]:
        """A few open points that rate well on rough sizes. Exact sizes are too slow to get for every candidate."""
        has_feasible_point = len(self._encoder.reference) > 0
        if not has_feasible_point:
            return []
        generator = np.random.default_rng(random.getrandbits(64))
        positions = draw_positions(self._encoder, history, generator, for_scouts=len(history.trials) < _SCOUTS)
        rates = rate_rows(self._encoder.rough_rows(positions, history.rows)).rate
        best_first = positions[np.argsort(-rates, kind="stable")[:_MOST_CHECKED]]

        # These steps are lazy, so that only as many points are sized as the shortlist needs.
        found: Iterable[Params] = filter(self._points.is_open, map(self._encoder.point, best_first))
        risks = acquisition.risks
        if risks.has_run_out_of_memory:
            found = (params for params in found if not risks.would_not_fit(self._encoder.rows([params]))[0])
        wanted = 1 if self._problem.costly_estimates else _SHORTLIST
        points = list(islice(found, wanted))
        if points:
            return points
        any_point = self._points.draw(random)
        if any_point is None:
            return []
        return [any_point]

    def _usable(self, earlier: Sequence[TrialSnapshot]) -> list[TrialSnapshot]:
        """An even spread of the earlier search's trials, from best to worst, less those that are infeasible here."""
        if self._earlier is None:
            most = _MOST_EARLIER
            if self._problem.costly_estimates:
                most = _MOST_EARLIER_IF_COSTLY
            ranked = sorted(earlier, key=lambda trial: -merit(self._problem, trial))
            stride = len(ranked) // most + 1
            self._earlier = [trial for trial in ranked[::stride] if self._problem.estimate(trial.params)]
            self._earlier_rows = self._encoder.rows([trial.params for trial in self._earlier])
        return self._earlier

    def _all_rows(self, situation: Situation) -> np.ndarray:
        """The encoded points of the search's own trials, and then of the earlier ones."""
        unseen = [trial.params for trial in situation.trials[len(self._own_rows) :]]
        if unseen:
            self._own_rows = np.vstack([self._own_rows, self._encoder.rows(unseen)])
        return np.vstack([self._own_rows, self._earlier_rows])


def _is_worth_resuming(
    ratings: Ratings, is_leader: np.ndarray, new: _RatedStart | None, history: History
) -> np.ndarray:
    """For each paused trial, whether it should go before the best new point or, with none, be trained on at all."""
    if new is None:
        return np.asarray(is_leader | (ratings.lead > _HOPELESS))
    if len(history.trials) < _SCOUTS:
        return np.zeros(len(is_leader), bool)
    bonus = np.where(is_leader, _LEADER_BONUS, _RESUME_BONUS)
    return np.asarray(ratings.rate * bonus >= new.rate)


def _start_or_rest(new: _RatedStart | None, situation: Situation) -> Action:
    if new is None:
        return wait_or_finish(situation)
    return new.start

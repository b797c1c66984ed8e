"""Weighs the paused trials against new points, and picks one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
from threadpoolctl import ThreadpoolController

from cnntune.spec.base import Params
from cnntune.worker.search.auto.acquisition import Acquisition, Offers
from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.trials import may_start, merit, pause_at, wait_or_finish

_SCOUTS = 3
_CANDIDATES = 48
_STRIDE = 0.3
# Training on also shows how curves end, which the gain per second leaves out.
_RESUME_BONUS = 1.5
_LEADER_BONUS = 4.0
_MOST_PAUSED = 24
_MOST_CHECKED = 40
_MOST_EARLIER = 200
# Once no trial may start, one that is expected to end this many deviations below the best is not trained on.
_HOPELESS = -1.3


class AutoPolicy:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._points = Points(problem)
        self._features = PointEncoder(problem)
        self._rows = self._earlier_rows = self._features.rows([])
        self._earlier: list[TrialSnapshot] | None = None
        self._threads = ThreadpoolController()

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        situation = replace(situation, earlier=self._usable(situation.earlier))
        # These matrices are small: more threads would only spin against the training's own.
        with self._threads.limit(limits=1, user_api="blas"):
            acquisition = Acquisition(self._problem, self._features, situation, self._all_rows(situation))
            return self._choose(situation, acquisition, seeded(self._problem, situation))

    def _choose(self, situation: Situation, acquisition: Acquisition, random: Random) -> Decision:
        start, start_rate = self._best_start(situation, acquisition, random) if may_start(situation) else (None, 0.0)
        if not acquisition.paused:
            return Decision(start or wait_or_finish(situation))
        offers = acquisition.of_paused()
        leader = int(acquisition.merits[: len(situation.trials)].argmax())
        is_leader = np.array(acquisition.paused) == leader
        if start is None:
            is_worthy = is_leader | (offers.lead > _HOPELESS)
        else:
            bonus = np.where(is_leader, _LEADER_BONUS, _RESUME_BONUS)
            is_worthy = (offers.rate * bonus >= start_rate) & (len(acquisition.rows) >= _SCOUTS)
        ranked = np.argsort(-offers.rate, kind="stable")
        worthy = ranked[is_worthy[ranked]]
        numbers = [situation.trials[index].number for index in acquisition.paused]
        kept = {*ranked[: _MOST_PAUSED + situation.workers], *np.flatnonzero(is_leader)}
        action: Start | Resume | None = start
        if len(worthy):
            # Workers that collided spread over the best few.
            pick = random.choice(worthy[: situation.workers if situation.salt else 1].tolist())
            kept.add(pick)
            params = situation.trials[acquisition.paused[pick]].params
            action = Resume(
                numbers[pick], pause_at(self._problem, params, int(offers.until_epoch[pick])), acquisition.note
            )
        drop = [number for place, number in enumerate(numbers) if place not in kept]
        return Decision(action or wait_or_finish(situation), drop)

    def _best_start(self, situation: Situation, acquisition: Acquisition, random: Random) -> tuple[Start | None, float]:
        is_scouting = len(acquisition.rows) < _SCOUTS or not np.isfinite(acquisition.merits).any()
        appraise = acquisition.of_scouts if is_scouting else acquisition.of_new
        points = self._shortlist(situation, acquisition, appraise, random)
        if not points:
            return None, 0.0
        offers = appraise(self._features.rows(points))
        best = int(offers.rate.argmax())
        until = pause_at(self._problem, points[best], int(offers.until_epoch[best]))
        return Start(points[best], until, acquisition.note), float(offers.rate[best])

    def _shortlist(
        self, situation: Situation, acquisition: Acquisition, appraise: Callable[[np.ndarray], Offers], random: Random
    ) -> list[Params]:
        """A few open points that look good on rough sizes. Exact sizes are too dear to get for every candidate."""
        if not len(self._features.reference):
            return []
        positions = self._candidates(situation, acquisition, np.random.default_rng(random.getrandbits(64)))
        rates = appraise(self._features.rough_rows(positions, acquisition.rows)).rate
        best_first = map(self._features.point, positions[np.argsort(-rates, kind="stable")[:_MOST_CHECKED]])
        found: Iterable[Params] = filter(self._points.is_open, best_first)
        if len(acquisition.risks.too_large):
            found = (
                params for params in found if not acquisition.risks.would_not_fit(self._features.rows([params]))[0]
            )
        points = list(islice(found, 1 if self._problem.costly_estimates else 6))
        if points:
            return points
        spare = self._points.draw(random)
        return [] if spare is None else [spare]

    def _candidates(self, situation: Situation, acquisition: Acquisition, random: np.random.Generator) -> np.ndarray:
        """Positions from all over the space, and as many near the best trials."""
        shape = _CANDIDATES, len(self._problem.space.parameters)
        anywhere = random.random(shape)
        trials = [*situation.trials, *situation.earlier]
        best = [
            index for index in np.argsort(-acquisition.merits, kind="stable")[:5] if acquisition.merits[index] > -np.inf
        ]
        if len(trials) < _SCOUTS:
            # Scouts keep away from the ends of ranges.
            return random.beta(3, 3, (2 * _CANDIDATES, shape[1]))
        if not best:
            return anywhere
        parents = self._features.positions([trials[index].params for index in best])
        near = parents[(len(parents) * random.random(_CANDIDATES) ** 2).astype(int)]
        moves = random.random(shape) < random.uniform(0.15, 0.8, (_CANDIDATES, 1))
        near = near + moves * random.normal(0, _STRIDE, shape)
        is_redrawn = np.isnan(near) | (random.random(shape) < 0.08)
        return np.vstack([anywhere, _reflect(np.where(is_redrawn, random.random(shape), near))])

    def _usable(self, earlier: Sequence[TrialSnapshot]) -> list[TrialSnapshot]:
        """An even spread of the earlier trials that are still feasible. They stay the same all through a search."""
        if self._earlier is None:
            most = _MOST_EARLIER // 5 if self._problem.costly_estimates else _MOST_EARLIER
            ranked = sorted(earlier, key=lambda trial: -merit(self._problem, trial))
            self._earlier = [t for t in ranked[:: len(ranked) // most + 1] if self._problem.estimate(t.params)]
            self._earlier_rows = self._features.rows([trial.params for trial in self._earlier])
        return self._earlier

    def _all_rows(self, situation: Situation) -> np.ndarray:
        if new := situation.trials[len(self._rows) :]:
            self._rows = np.vstack([self._rows, self._features.rows([trial.params for trial in new])])
        return np.vstack([self._rows, self._earlier_rows])


def _reflect(positions: np.ndarray) -> np.ndarray:
    """Folds positions back into the space. Clipping would pile them up on its edges."""
    folded: np.ndarray = np.minimum(np.abs((positions + 1) % 2 - 1), 1 - 1e-9)
    return folded

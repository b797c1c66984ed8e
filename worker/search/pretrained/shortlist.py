"""Finds the few candidates that are worth the look-ahead, by hill climbing on a rough score.

Scores are in units of log error, and higher is better.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product

import numpy as np

from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Problem, Situation
from cnntune.worker.search.pretrained.candidates import Candidate, Candidates, Tried
from cnntune.worker.search.pretrained.lookahead import Lookahead

Score = Callable[[Sequence[Candidate]], np.ndarray]

# More of any of these three finds better candidates, and makes a decision slower.
_BEST_INCUMBENTS = 3
"""Climbs start next to so many of the best models, and next to the first."""
_CLIMBING_STEPS = 6
_KEPT_OF_A_CLIMB = 25

_HORIZONS = (1.0, 0.4, 0.15)
"""Candidates are sought for these shares of the time left: the first to end with, and the others to learn from."""
_FILLED_SHARE = 0.9
"""The share of its horizon that a candidate may fill without a penalty."""
# Penalties, for each factor of e in time.
_OVERRUN_PENALTY = 2
_SLOWNESS_PENALTY = 0.02
_WRONG_KIND_PENALTY = 10
"""Outweighs all else, so that a climb for solved heads, or for the others, stays among them."""

_FIRST_SECONDS = 9.0
"""The most that the first model should take."""
_FIRST_SHARE = 0.3
"""The most of the budget that the first model should take."""
_FIRST_SLOWNESS_PENALTY = 0.25
_FIRST_WEIGHTS_A_PENALTY = 1e7
"""A first model is penalised by 1 for so many weights."""
_FIRST_RISKY_PENALTY = 1.0
_FIRST_SUBSET_PENALTY = 0.25
"""For a first model on a share of the samples: later trials, on all of them, compare badly with it."""
_SCOUT_SECONDS = 1.5
"""About what a scout should take."""
_SCOUT_SPEED_UP = 2.5
"""A scout is run only if it is so many times as quick as the first model."""
_SCOUT_SHARE = 0.05
"""The most of the budget that a scout may take."""

_HEADS_APART = 1.0
"""How far a second head should be from the first, in log shrinkage: enough to learn from, and still a good one."""
_GOLDEN_RATIO = 0.6180339887
"""Its multiples, modulo 1, are evenly spread however many of them are taken."""


class Shortlister:
    """Finds candidates that have not been tried, for one decision."""

    def __init__(
        self, problem: Problem, candidates: Candidates, points: Points, situation: Situation, tried: Tried
    ) -> None:
        self._problem = problem
        self._candidates = candidates
        self._points = points
        self._situation = situation
        self._tried = {each.identity for each, _ in tried}
        self._fresh_position = 0.25 + (len(situation.trials) + situation.salt) * _GOLDEN_RATIO % 1 / 2
        """A position in the middle half of a range, which no earlier decision had and no colliding worker has."""

    def first_models(self, lookahead: Lookahead) -> list[Candidate]:
        """Small, quick and safe candidates, best first."""
        return self._quick_models(lookahead, min(_FIRST_SECONDS, _FIRST_SHARE * lookahead.time_left.seconds))

    def scout(self, lookahead: Lookahead) -> Candidate | None:
        """A model that has a score far sooner than the first model would, if the budget can spare its time."""
        scouts, first_models = self._quick_models(lookahead, _SCOUT_SECONDS), self.first_models(lookahead)
        if not scouts or not first_models:
            return None
        seconds, first_seconds = lookahead.seconds_to_score([scouts[0], first_models[0]])
        if seconds > min(first_seconds / _SCOUT_SPEED_UP, _SCOUT_SHARE * lookahead.time_left.seconds):
            return None
        return scouts[0]

    def _quick_models(self, lookahead: Lookahead, seconds: float) -> list[Candidate]:
        lowest_values = self._problem.space.at(0.0)
        seeds = list(self._candidates.around(lowest_values, 0.5)) or self._drawn()
        if not seeds:
            return []
        return self._climb(seeds, partial(_score_as_first, lookahead=lookahead, limit=seconds))

    def promising(self, lookahead: Lookahead, incumbents: list[Candidate]) -> list[Candidate]:
        """The most promising candidates for each horizon, with solved heads and without."""
        best_first = [incumbents[place] for place in np.argsort(-lookahead.utilities(incumbents), kind="stable")]
        centres = [each for each in (*best_first[:_BEST_INCUMBENTS], incumbents[0]) if each.backbones]
        neighbours = dict.fromkeys(near for each in centres for near in self._around(each))
        seeds = list(neighbours) or self._drawn()
        if not seeds:
            return []
        # The first seeds each change one thing about the leader, and so teach the most about that thing.
        near_leader = seeds[: len(seeds) // len(centres or seeds)]
        shortlist: list[Candidate] = []
        for is_solved, horizon in product((True, False), _HORIZONS):
            score = partial(_score, lookahead=lookahead, leader=best_first[0], is_solved=is_solved, horizon=horizon)
            found = self._climb(seeds, score)
            shortlist += found
            if found and horizon == 1:
                # A cheap trial is worth its time only if there are such final models for it to choose between.
                shortlist += self._around(found[0])
        return self._untried(dict.fromkeys([*shortlist, *near_leader]))

    def other_head(self, first: Candidate) -> Candidate | None:
        """A candidate that needs the very features that `first` needs, and solves another head on them."""
        twins = [each for each in self._untried(self._around(first)) if _needs_same_features(each, first)]
        if not twins:
            return None
        if self._situation.salt:
            # After a collision, the last twin is this worker's own: it lies at the fresh position.
            return twins[-1]
        return min(twins, key=lambda twin: abs(np.abs(twin.terms - first.terms).max() - _HEADS_APART))

    def _climb(self, seeds: list[Candidate], score: Score) -> list[Candidate]:
        """Goes uphill from the best seed, one parameter at a time. Gives the best untried candidates that it saw."""
        scores = dict(zip(seeds, score(seeds).tolist(), strict=True))
        visited = set()
        for _ in range(_CLIMBING_STEPS):
            top = max(scores, key=scores.__getitem__)
            if top in visited:
                break
            visited.add(top)
            unseen = [each for each in self._around(top) if each not in scores]
            if unseen:
                scores |= zip(unseen, score(unseen).tolist(), strict=True)
        best_first = sorted(scores, key=scores.__getitem__, reverse=True)
        return self._untried(best_first[:_KEPT_OF_A_CLIMB])

    def _around(self, candidate: Candidate) -> Iterable[Candidate]:
        return self._candidates.around(candidate.params, self._fresh_position)

    def _untried(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """One candidate for each model among these that no trial has."""
        distinct = {each.identity: each for each in candidates}
        return [each for identity, each in distinct.items() if identity not in self._tried]

    def _drawn(self) -> list[Candidate]:
        """Random candidates, to start from where there is nothing better."""
        points = self._points.sample(seeded(self._problem, self._situation), _KEPT_OF_A_CLIMB)
        return list(filter(None, map(self._candidates.at, points)))


def _score(
    candidates: Sequence[Candidate], lookahead: Lookahead, leader: Candidate, is_solved: bool, horizon: float
) -> np.ndarray:
    """High for a promising candidate of the wanted kind that fits in the share `horizon` of the time left."""
    # A trial that only teaches need not be delivered, so a shorter horizon counts less of the delivery.
    spared = [lookahead.durations.of(each).delivery * (1 - horizon) for each in candidates]
    seconds = lookahead.seconds_to_delivery(candidates) - spared
    overrun = np.log(seconds / (_FILLED_SHARE * horizon * lookahead.time_left.seconds))
    kind_penalty = np.where([each.is_solved != is_solved for each in candidates], _WRONG_KIND_PENALTY, 0)
    hope = (lookahead.optimistic_utilities(candidates, leader) + lookahead.utilities(candidates)) / 2
    return np.asarray(hope - _OVERRUN_PENALTY * overrun.clip(0) - _SLOWNESS_PENALTY * overrun - kind_penalty)


def _score_as_first(candidates: Sequence[Candidate], lookahead: Lookahead, limit: float) -> np.ndarray:
    """High for a good model that is also small and safe, and takes no more than `limit` seconds."""
    seconds = lookahead.seconds_to_score(candidates)
    overrun = np.log(seconds / limit).clip(0)
    penalties = np.array([_penalty_as_first(each) for each in candidates])
    return np.asarray(lookahead.utilities(candidates) - penalties - _FIRST_SLOWNESS_PENALTY * np.log(seconds) - overrun)


def _penalty_as_first(candidate: Candidate) -> float:
    penalty = candidate.parameter_count / _FIRST_WEIGHTS_A_PENALTY
    # A solved head that sees all of each picture is safe on any data.
    sees_everything = all(each.zoom == 1 and each.fit == "stretch" for each in candidate.backbones)
    if not (candidate.is_solved and sees_everything):
        penalty += _FIRST_RISKY_PENALTY
    if candidate.share < 1:
        penalty += _FIRST_SUBSET_PENALTY
    return penalty


def _needs_same_features(candidate: Candidate, other: Candidate) -> bool:
    return (
        candidate.is_solved
        and candidate.features == other.features
        and candidate.share == other.share
        and candidate.head.average_flips == other.head.average_flips
    )

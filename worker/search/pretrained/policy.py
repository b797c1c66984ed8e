"""Gathers the work that could be done next, and starts the piece that promises the best model at the end."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from random import Random

import numpy as np
from threadpoolctl import ThreadpoolController

from cnntune.spec.backbones.source import Backbones
from cnntune.spec.defaults.templates import USUAL_MINUTES
from cnntune.spec.noise import log_error
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import StopReason, TrialState
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Decision, Finish, Problem, Resume, Situation, Start, TrialSnapshot, Wait
from cnntune.worker.search.pretrained.candidates import Candidate, Candidates
from cnntune.worker.search.pretrained.error_model import ErrorModel, ObservedError, expected_of_tuning
from cnntune.worker.search.pretrained.lookahead import Appraisal, Lookahead, TimeLeft
from cnntune.worker.search.pretrained.prices import Prices
from cnntune.worker.search.pretrained.scratch import Scratch, is_from_scratch
from cnntune.worker.search.trials import full_length, may_start, merit, wait_or_finish

Tried = list[tuple[Candidate, TrialSnapshot]]
Score = Callable[[Sequence[Candidate]], np.ndarray]

_FIRST_SECONDS, _FIRST_SHARE = 9.0, 0.3
"""The most that the first model should take, and of the budget."""
_PART_FIRST = 0.25
"""Held against a first model on a share of the samples: later trials, on all of them, compare badly with it."""
_SHORTEST_HORIZON = 90.0
"""With no time budget, the seconds that a step may still take once the usual time has passed."""
_HORIZONS = (1.0, 0.4, 0.15)
"""Good candidates are sought for these shares of the time left: to end with, and to learn from."""
_CLIMBING_STEPS, _KEPT_OF_A_CLIMB = 6, 25
_WORTH_DOING, _WORTH_A_TRY = 0.002, 1e-5
"""Falls in the log error."""
_LESSON_A_BUDGET = 1.0
"""A lesson goes first if, at its rate, all of the time left would gain this much."""
_LIKELY, _NEARLY_SURE = 0.6, 0.9
"""Chances of ending in time."""
_SHORT, _BRIEF, _QUICK = 0.3, 0.15, 0.1
"""Of the time left."""
_BROKEN = 1.0
"""A trial that broke counts as this much worse, in log error, than the worst that did not."""
_HEADS_APART = 1.0
"""In the logarithm of the shrinkage: far enough to learn something, and near enough to be good."""
_GOLDEN = 0.6180339887


class PretrainedPolicy:
    def __init__(self, problem: Problem, plan: SearchPlan) -> None:
        assert isinstance(plan.source, Backbones)
        self._problem, self._plan = problem, plan
        self._points, self._candidates = Points(problem), Candidates(plan)
        rivals = plan.source.compiled.scratch
        self._scratch = Scratch(problem, rivals.space, self._candidates.sizes) if rivals else None
        self._tried: set[str] = set()
        self._threads = ThreadpoolController()

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        for trial in situation.trials:
            if trial.state is TrialState.PAUSED and trial.curve and not is_from_scratch(trial):
                return Decision(Resume(trial.number, full_length(self._problem, trial.params)))
        # These matrices are small: more threads would only spin against the training's own.
        with self._threads.limit(limits=1, user_api="blas"):
            decision = self._choose(situation) if may_start(situation) else None
        return decision or Decision(self._rest(situation))

    def _choose(self, situation: Situation) -> Decision | None:
        tried = [(found, trial) for trial in situation.trials if (found := self._candidates.at(trial.params))]
        self._tried = {each.identity for each, _ in tried}
        if helping := self._help(situation, tried):
            return helping
        look, held = self._look_ahead(situation, tried)
        if not held:
            return self._first(situation, look)
        pool = [*self._shortlist(situation, look, held), *look.scratch_seconds]
        if not pool:
            return self._any(situation)
        for place in _by_worth(pool, look.appraise(pool, held), look, situation, tried):
            if decision := self._begin(pool[place], situation, look):
                return decision
        return self._any(situation)

    def _help(self, situation: Situation, tried: Tried) -> Decision | None:
        """Trials that need the same features share the computing of them, so a free worker joins with another head."""
        done = {(each.features, each.share) for each, trial in tried if trial.curve or trial.state.broken}
        computing = [each for each, trial in tried if trial.state.pending and each.is_solved]
        for first in computing if self._may_share(situation) else ():
            needs = first.features, first.share
            around = self._candidates.around(first.params, _fresh_position(situation))
            twins = [each for each in self._open(around) if each.is_solved and (each.features, each.share) == needs]
            twins = [each for each in twins if each.head.average_flips == first.head.average_flips]
            if twins and needs not in done:
                apart = [abs(np.abs(twin.terms - first.terms).max() - _HEADS_APART) for twin in twins]
                # After a collision, the last twin is this worker's own: it lies at the fresh position.
                return self._start(twins[-1 if situation.salt else int(np.argmin(apart))])
        return None

    def _may_share(self, situation: Situation) -> bool:
        assert isinstance(self._plan.source, Backbones)
        has_trials = situation.trials_left is None or situation.trials_left > 2 * situation.workers
        return has_trials and self._plan.source.compiled.varies_head

    def _look_ahead(self, situation: Situation, tried: Tried) -> tuple[Lookahead, list[Candidate]]:
        """Also gives the models that the search has, or is about to have."""
        sizes, seconds = self._candidates.sizes, situation.seconds_left
        if seconds is None:
            used = sum(trial.seconds for trial in situation.trials) / situation.workers
            seconds = max(60 * USUAL_MINUTES - used, _SHORTEST_HORIZON)
        pending = [each for each, trial in tried if trial.state.pending]
        ended = [(each, trial) for each, trial in tried if trial.curve and not trial.state.pending]
        if self._scratch and (rival := self._scratch.best(situation)):
            ended.append(rival)
        outcomes = [ObservedError(each, self._log_error(trial)) for each, trial in ended if not trial.state.broken]
        held = [*(outcome.candidate for outcome in outcomes), *pending]
        tuning = expected_of_tuning(outcomes, sizes, self._plan)
        worst = max((outcome.log_error for outcome in outcomes), default=0.0)
        outcomes += [ObservedError(each, worst + _BROKEN) for each, trial in tried if trial.state.broken]
        forecast = ErrorModel(outcomes, pending, sizes.validation, tuning, is_share=self._problem.maximize)

        prices = Prices(self._plan, sizes, tried, situation.workers)
        busy = sum(trial.state.pending for trial in situation.trials) - sum(each.is_solved for each in pending)
        sharers = max(situation.workers - busy, 1) if self._may_share(situation) else 1
        clock = TimeLeft(max(seconds, 1e-3), situation.workers, sharers)
        offers = self._scratch.offers(situation, seconds, prices.training_slowness) if self._scratch else {}
        return Lookahead(forecast, prices, clock, offers), held

    def _log_error(self, trial: TrialSnapshot) -> float:
        score, samples = abs(merit(self._problem, trial)), self._candidates.sizes.validation
        return log_error(score, samples, is_share=self._problem.maximize)

    def _first(self, situation: Situation, look: Lookahead) -> Decision | None:
        """A small model that is good for its time. It is there at once, and tells this machine's speed."""
        if situation.trials and self._scratch and (rival := self._scratch.decide(situation, look.clock.seconds)):
            return rival
        limit = min(_FIRST_SECONDS, _FIRST_SHARE * look.clock.seconds)

        def score(candidates: Sequence[Candidate]) -> np.ndarray:
            seconds = look.seconds(candidates, delivered=False)
            bulk = np.array([each.parameter_count / 1e7 + (not _is_plain(each)) for each in candidates])
            bulk += [_PART_FIRST * (each.share < 1) for each in candidates]
            return np.asarray(look.merits(candidates) - bulk - np.log(seconds) / 4 - np.log(seconds / limit).clip(0))

        seeds = list(self._candidates.around(self._plan.space.at(0.0), 0.5)) or self._drawn(
            seeded(self._problem, situation)
        )
        found = self._climb(seeds, score, situation) if seeds else []
        return next(filter(None, map(self._start, found)), None) or self._any(situation)

    def _shortlist(self, situation: Situation, look: Lookahead, held: list[Candidate]) -> list[Candidate]:
        """The most hopeful open points, with solved heads and without, for each horizon."""
        ranked = [held[place] for place in np.argsort(-look.merits(held), kind="stable")]
        starts = [each for each in (*ranked[:3], *held[:1]) if each.backbones]
        seeds = [near for each in starts for near in self._candidates.around(each.params, _fresh_position(situation))]
        seeds = list(dict.fromkeys(seeds)) or self._drawn(seeded(self._problem, situation))
        pool: list[Candidate] = []
        for is_solved, horizon in product((True, False), _HORIZONS) if seeds else ():
            score = partial(_promise, look=look, leader=ranked[0], is_solved=is_solved, horizon=horizon)
            pool += (found := self._climb(seeds, score, situation))
            if found and horizon == 1:
                # A cheap trial is worth its time only if there are such final models for it to choose between.
                pool += self._candidates.around(found[0].params, _fresh_position(situation))
        # What changes one thing about the leader teaches the most about that thing.
        return list(self._open(dict.fromkeys([*pool, *seeds[: len(seeds) // len(starts or seeds)]])))

    def _climb(self, seeds: list[Candidate], score: Score, situation: Situation) -> list[Candidate]:
        """Goes uphill from the best seed, one parameter at a time. Gives the best open points that it saw."""
        seen, visited = dict(zip(seeds, score(seeds).tolist(), strict=True)), set()
        for _ in range(_CLIMBING_STEPS):
            if (top := max(seen, key=seen.__getitem__)) in visited:
                break
            visited.add(top)
            around = self._candidates.around(top.params, _fresh_position(situation))
            if new := [each for each in around if each not in seen]:
                seen |= zip(new, score(new).tolist(), strict=True)
        return list(self._open(sorted(seen, key=seen.__getitem__, reverse=True)[:_KEPT_OF_A_CLIMB]))

    def _open(self, candidates: Iterable[Candidate]) -> Iterable[Candidate]:
        distinct = {each.identity: each for each in candidates}
        return (each for identity, each in distinct.items() if identity not in self._tried)

    def _drawn(self, random: Random) -> list[Candidate]:
        return list(filter(None, map(self._candidates.at, self._points.sample(random, _KEPT_OF_A_CLIMB))))

    def _begin(self, candidate: Candidate, situation: Situation, look: Lookahead) -> Decision | None:
        if candidate.backbones:
            return self._start(candidate)
        assert self._scratch
        return self._scratch.decide(situation, look.scratch_seconds[candidate])

    def _start(self, candidate: Candidate) -> Decision | None:
        estimate = self._problem.estimate(candidate.params)
        return Decision(Start(candidate.params, estimate.epochs)) if estimate else None

    def _any(self, situation: Situation) -> Decision | None:
        """Where only trials are counted, or none has started, any point is better than none."""
        if situation.seconds_left is not None and situation.trials:
            return None
        params = self._points.draw(seeded(self._problem, situation))
        return None if params is None else Decision(Start(params, full_length(self._problem, params)))

    def _rest(self, situation: Situation) -> Resume | Wait | Finish:
        """A network from scratch that leads is trained to its end, even when no trial may start."""
        leader = max(situation.trials, key=lambda trial: merit(self._problem, trial), default=None)
        if leader and leader.curve and leader.state is TrialState.PAUSED:
            return Resume(leader.number, full_length(self._problem, leader.params))
        action, minutes = wait_or_finish(situation), self._plan.spec.search.max_minutes
        is_late = minutes and situation.seconds_left is not None and situation.seconds_left < 60 * minutes / 2
        # The rest of the time goes to the delivery.
        return Finish(StopReason.MAX_MINUTES) if is_late and action == Finish(StopReason.EXHAUSTED) else action


def _is_plain(candidate: Candidate) -> bool:
    """A solved head that sees all of each picture, which is safe on any data."""
    return candidate.is_solved and all(each.zoom == 1 and each.fit == "stretch" for each in candidate.backbones)


def _by_worth(
    pool: list[Candidate], appraisal: Appraisal, look: Lookahead, situation: Situation, tried: Tried
) -> list[int]:
    """The places of the candidates that should run, best first: quick lessons, then real gains, then long shots."""
    seconds, left = look.seconds(pool, delivered=False), look.clock.seconds
    # No work may stand in the way of what a pending result calls for. It cannot, if another worker stays free.
    pending = sum(trial.state.pending for trial in situation.trials)
    is_harmless = not pending or situation.workers - pending > 1
    is_timely = (appraisal.chance > _LIKELY) & (is_harmless | (seconds <= _longest_commitment(tried, look)))
    is_worthy = is_timely & (np.maximum(appraisal.own_gain, appraisal.lesson) > _WORTH_DOING)
    sure_gain = appraisal.own_gain * appraisal.chance
    if situation.trials_left == 1:
        return list(np.lexsort([-sure_gain, ~is_worthy]))

    # Looking two steps ahead undervalues a lesson, which also serves every step after those.
    is_quick_lesson = (
        is_timely & (seconds < _QUICK * left) & (appraisal.lesson > _LESSON_A_BUDGET * seconds / left + _WORTH_DOING)
    )
    is_long_shot = is_timely & (is_harmless | (seconds < _BRIEF * left)) & (appraisal.chance > _NEARLY_SURE)
    # Yet another head on the same features would only crowd the leaderboard.
    is_new_work = np.array([not each.is_solved or any(look.prices.unpaid(each)) for each in pool])
    # While several trials keep the search open, a free worker's time costs nothing. Quick trials would flood it.
    is_filler = (pending > 1) & (seconds > _QUICK * left)
    is_long_shot &= is_new_work & ((sure_gain > _WORTH_A_TRY) | is_filler)

    kinds = [is_quick_lesson, is_worthy]
    order = np.lexsort(
        [-np.select(kinds, [appraisal.lesson / seconds, appraisal.value], sure_gain), np.select(kinds, [0, 1], 2)]
    )
    # A budget of trials alone is used up, however little is expected of them.
    return [place for place in order if is_worthy[place] or is_long_shot[place] or situation.seconds_left is None]


def _longest_commitment(tried: Tried, look: Lookahead) -> float:
    """While a short fine-tuning runs, nothing longer starts: its result may call for quite another use of the time."""
    running = (look.prices.of(each).own for each, trial in tried if trial.state.pending and not each.is_solved)
    return min((seconds for seconds in running if seconds < _SHORT * look.clock.seconds), default=math.inf)


def _promise(
    candidates: Sequence[Candidate], look: Lookahead, leader: Candidate, is_solved: bool, horizon: float
) -> np.ndarray:
    """A rough score to climb by: high for a hopeful point of the wanted kind that fits in that share of the time."""
    # A trial that only teaches need not be delivered.
    spared = [look.prices.of(each).closing * (1 - horizon) for each in candidates]
    overrun = np.log((look.seconds(candidates) - spared) / (0.9 * horizon * look.clock.seconds))
    is_other_kind = np.array([each.is_solved != is_solved for each in candidates])
    hope = (look.hopes(candidates, leader) + look.merits(candidates)) / 2
    return np.asarray(hope - 2 * overrun.clip(0) - 0.02 * overrun - 10 * is_other_kind)


def _fresh_position(situation: Situation) -> float:
    """One that no earlier decision had, in the middle half of a range."""
    return 0.25 + (len(situation.trials) + situation.salt) * _GOLDEN % 1 / 2

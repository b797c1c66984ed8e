"""Gathers the work that could be done next, and starts the piece that promises the best model at the end."""

from threadpoolctl import ThreadpoolController

from cnntune.spec.backbones.source import Backbones
from cnntune.spec.defaults.templates import USUAL_MINUTES
from cnntune.spec.noise import log_error
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import StopReason, TrialState
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import (
    Action,
    Decision,
    Finish,
    Json,
    Problem,
    Resume,
    Situation,
    Start,
    TrialSnapshot,
)
from cnntune.worker.search.pretrained.candidates import Candidate, Candidates, Tried
from cnntune.worker.search.pretrained.durations import Durations
from cnntune.worker.search.pretrained.error_model import ErrorModel, ObservedError, expected_tuning_effects
from cnntune.worker.search.pretrained.lookahead import Lookahead, TimeLeft
from cnntune.worker.search.pretrained.ranking import stronger_frozen_models, worth_running
from cnntune.worker.search.pretrained.scratch import Scratch, is_from_scratch
from cnntune.worker.search.pretrained.shortlist import Shortlister
from cnntune.worker.search.trials import full_length, may_start, merit, wait_or_finish

_SHORTEST_HORIZON = 90.0
"""With no time budget, the seconds that a step may still take once the usual time has passed."""
_BROKEN_PENALTY = 1.0
"""A trial that broke counts as this much worse, in log error, than the worst that did not."""
_SPARE_TRIALS_A_WORKER = 2
"""Joining in on features uses up a trial, so it needs more than so many trials left for each worker."""
_SPARE_TRIALS_FOR_A_SCOUT = 10
"""The same for a scout, which uses up a trial of each worker and seldom wins."""
# With so many seconds left, a network from scratch gets a first look that takes one worker at most this share.
_AMPLE_SECONDS = 900
_FIRST_LOOK_SHARE = 0.15
_SCOUT = "scout"
"""The key in a trial's note that marks it as a scout: a very small model that gives the first score."""


class PretrainedPolicy:
    """Starts the candidate with which the search is expected to end best."""

    def __init__(self, problem: Problem, plan: SearchPlan) -> None:
        assert isinstance(plan.source, Backbones)
        self._problem = problem
        self._plan = plan
        self._varies_head = plan.source.compiled.varies_head
        self._points = Points(problem)
        self._candidates = Candidates(plan)
        self._scratch = None
        if plan.source.compiled.scratch:
            self._scratch = Scratch(problem, plan.source.compiled.scratch.space, self._candidates.sizes)
        self._threads = ThreadpoolController()

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        for trial in situation.trials:
            # A trial on backbones trains to its end. Release 0.2.0 also stored paused trials with no epoch, which only
            # measured a backbone's speed.
            if trial.state is TrialState.PAUSED and trial.curve and not is_from_scratch(trial):
                return Decision(Resume(trial.number, full_length(self._problem, trial.params)))
        decision = None
        if may_start(situation):
            # These matrices are small: more threads would only spin against the training's own.
            with self._threads.limit(limits=1, user_api="blas"):
                decision = self._choose(situation)
        return decision or Decision(self._without_new_work(situation))

    def _choose(self, situation: Situation) -> Decision | None:
        """The next piece of work, or None if none is worth its time."""
        tried = self._candidates.tried(situation.trials)
        shortlister = Shortlister(self._problem, self._candidates, self._points, situation, tried)
        if decision := self._join_in(situation, tried, shortlister):
            return decision
        # A scout is too small to say much about the models that can win, or about their speed.
        tried = [(each, trial) for each, trial in tried if _SCOUT not in trial.note]
        observed = self._observed_errors(situation, tried)
        pending = [each for each, trial in tried if trial.state.pending]
        lookahead = self._lookahead(situation, tried, observed, pending)
        # The models that the search has, or is about to have.
        incumbents = [each.candidate for each in observed] + pending
        if not incumbents:
            return self._first_model(situation, lookahead, shortlister)
        shortlist = [*shortlister.promising(lookahead, incumbents), *lookahead.scratch_seconds]
        ranked = worth_running(shortlist, incumbents, lookahead, situation, tried)
        deploy = self._plan.spec.search.deploy
        if deploy and deploy.is_selective:
            ranked = [*stronger_frozen_models(shortlist, incumbents, lookahead), *ranked]
        if observed:
            ranked = [*_due_first_look(situation, lookahead), *ranked]
        for candidate in ranked:
            if decision := self._start_or_train_from_scratch(candidate, situation, lookahead):
                return decision
        return self._any_point(situation)

    def _join_in(self, situation: Situation, tried: Tried, shortlister: Shortlister) -> Decision | None:
        """Starts another head on features that are still being computed, so that two workers share the computing."""
        if not self._may_share_features(situation):
            return None
        computed = {(each.features, each.share) for each, trial in tried if trial.curve or trial.state.broken}
        for each, trial in tried:
            is_computing = trial.state.pending and each.is_solved and (each.features, each.share) not in computed
            if is_computing and (other := shortlister.other_head(each)):
                return self._start(other, trial.note)
        return None

    def _may_share_features(self, situation: Situation) -> bool:
        return self._varies_head and _has_spare_trials(situation, _SPARE_TRIALS_A_WORKER)

    def _observed_errors(self, situation: Situation, tried: Tried) -> list[ObservedError]:
        """The errors of the trials on backbones that have ended with a score, and of the best one from scratch."""
        ended = [(each, trial) for each, trial in tried if trial.curve and not trial.state.pending]
        if self._scratch and (rival := self._scratch.best(situation)):
            ended.append(rival)
        return [ObservedError(each, self._log_error(trial)) for each, trial in ended if not trial.state.broken]

    def _log_error(self, trial: TrialSnapshot) -> float:
        """On backbones the objective is one of the task's, so any that is maximised lies between 0 and 1."""
        score = abs(merit(self._problem, trial))
        return log_error(score, self._candidates.sizes.validation, is_proportion=self._problem.maximize)

    def _lookahead(
        self, situation: Situation, tried: Tried, observed: list[ObservedError], pending: list[Candidate]
    ) -> Lookahead:
        """Fits the models of error and of time to the trials so far."""
        sizes = self._candidates.sizes
        worst = max((each.log_error for each in observed), default=0.0)
        broken = [ObservedError(each, worst + _BROKEN_PENALTY) for each, trial in tried if trial.state.broken]
        tuning = expected_tuning_effects(observed, sizes, self._plan)
        errors = ErrorModel(observed + broken, pending, sizes.validation, tuning, is_proportion=self._problem.maximize)
        durations = Durations(self._plan, sizes, tried, situation.workers)

        seconds = _seconds_to_plan_for(situation)
        time_left = TimeLeft(max(seconds, 1e-3), situation.workers, self._sharers(situation, pending))
        scratch_seconds = {}
        if self._scratch:
            scratch_seconds = self._scratch.candidates(situation, seconds, durations.training_slowness)
        return Lookahead(errors, durations, time_left, scratch_seconds)

    def _sharers(self, situation: Situation, pending: list[Candidate]) -> int:
        """How many workers would compute new features together: all but those that are busy with gradient descent."""
        if not self._may_share_features(situation):
            return 1
        # A scout's worker is about to be free.
        busy = sum(trial.state.pending and _SCOUT not in trial.note for trial in situation.trials)
        solving = sum(each.is_solved for each in pending)
        return max(situation.workers - (busy - solving), 1)

    def _first_model(self, situation: Situation, lookahead: Lookahead, shortlister: Shortlister) -> Decision | None:
        """Starts a small model that is good for its time, and gives this machine's speed. A scout may go before it."""
        # If there are trials but no model, those on backbones have failed, and a network from scratch may not.
        if self._scratch and any(_SCOUT not in trial.note for trial in situation.trials):
            decision = self._scratch.decide(situation, lookahead.time_left.seconds)
            if decision:
                return decision
        if not situation.trials and _has_spare_trials(situation, _SPARE_TRIALS_FOR_A_SCOUT):
            scout = shortlister.scout(lookahead)
            if scout and (decision := self._start(scout, {_SCOUT: True})):
                return decision
        for candidate in shortlister.first_models(lookahead):
            if decision := self._start(candidate):
                return decision
        return self._any_point(situation)

    def _start_or_train_from_scratch(
        self, candidate: Candidate, situation: Situation, lookahead: Lookahead
    ) -> Decision | None:
        if candidate.backbones:
            return self._start(candidate)
        assert self._scratch
        return self._scratch.decide(situation, lookahead.scratch_seconds[candidate])

    def _start(self, candidate: Candidate, note: Json | None = None) -> Decision | None:
        """Starts the candidate for its full length. None if its exact estimate shows it to be infeasible."""
        estimate = self._problem.estimate(candidate.params)
        if estimate is None:
            return None
        return Decision(Start(candidate.params, estimate.epochs, note or {}))

    def _any_point(self, situation: Situation) -> Decision | None:
        """Starts a random point, where that is better than none: with no time budget, or with no trial yet."""
        if situation.seconds_left is not None and situation.trials:
            return None
        params = self._points.draw(seeded(self._problem, situation))
        if params is None:
            return None
        return Decision(Start(params, full_length(self._problem, params)))

    def _without_new_work(self, situation: Situation) -> Action:
        """Trains a paused leader, which is a network from scratch, to its end. Otherwise waits or finishes."""
        leader = max(situation.trials, key=lambda trial: merit(self._problem, trial), default=None)
        if leader and leader.curve and leader.state is TrialState.PAUSED:
            return Resume(leader.number, full_length(self._problem, leader.params))
        action = wait_or_finish(situation)
        minutes = self._plan.spec.search.max_minutes
        is_past_half = minutes and situation.seconds_left is not None and situation.seconds_left < 60 * minutes / 2
        if is_past_half and action == Finish(StopReason.EXHAUSTED):
            # It is time that has run out, and not points: what is left of it goes to the delivery.
            return Finish(StopReason.MAX_MINUTES)
        return action


def _due_first_look(situation: Situation, lookahead: Lookahead) -> list[Candidate]:
    """The first look at a network from scratch, if time is ample. The prior alone would hardly ever try one."""
    seconds_left = situation.seconds_left or 0
    if seconds_left < _AMPLE_SECONDS or any(map(is_from_scratch, situation.trials)):
        return []
    if not _has_spare_trials(situation, _SPARE_TRIALS_A_WORKER):
        return []
    most_seconds = _FIRST_LOOK_SHARE * seconds_left
    return [each for each, seconds in lookahead.scratch_seconds.items() if seconds < most_seconds]


def _has_spare_trials(situation: Situation, a_worker: int) -> bool:
    left = situation.trials_left
    return left is None or left > a_worker * situation.workers


def _seconds_to_plan_for(situation: Situation) -> float:
    """The time left or, with no time budget, what would be left of the usual one."""
    if situation.seconds_left is not None:
        return situation.seconds_left
    used = sum(trial.seconds for trial in situation.trials) / situation.workers
    return max(60 * USUAL_MINUTES - used, _SHORTEST_HORIZON)

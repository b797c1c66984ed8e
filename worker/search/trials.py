"""What all policies need to know about trials."""

import math
from abc import ABC, abstractmethod

from cnntune.spec.base import Params
from cnntune.spec.states import StopReason, TrialState
from cnntune.worker.search.points import Points
from cnntune.worker.search.policy import Decision, Finish, Problem, Resume, Situation, Start, TrialSnapshot, Wait


def merit(problem: Problem, trial: TrialSnapshot, epochs: int | None = None) -> float:
    """The trial's best score in its first `epochs`, signed so that more is better. Minus infinity where it has none."""
    curve = trial.curve[:epochs]
    if trial.state.broken or not curve:
        return -math.inf
    if problem.maximize:
        return max(curve)
    return -min(curve)


def full_length(problem: Problem, params: Params) -> int:
    """The epochs after which a trial at this point is completed."""
    estimate = problem.estimate(params)
    return estimate.epochs if estimate else 1


def pause_at(problem: Problem, params: Params, epoch: int) -> int:
    """Where a trial should pause: at `epoch`, or at its full length if it cannot be resumed."""
    estimate = problem.estimate(params)
    if estimate and not estimate.resumable:
        return estimate.epochs
    return epoch


def may_start(situation: Situation) -> bool:
    """Whether the trial budget allows another point."""
    return situation.trials_left is None or situation.trials_left > 0


def wait_or_finish(situation: Situation) -> Wait | Finish:
    """The action when there is nothing to start or resume."""
    if any(trial.state.pending for trial in situation.trials):
        return Wait()
    if may_start(situation):
        return Finish(StopReason.EXHAUSTED)
    return Finish(StopReason.MAX_TRIALS)


class FullLengthPolicy(ABC):
    """The base of policies that train every trial to its end. A subclass only chooses points, in `propose`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.points = Points(problem)

    def decide(self, situation: Situation) -> Decision:
        self.points.update(situation)
        for trial in situation.trials:
            if trial.state is TrialState.PAUSED:
                return Decision(Resume(trial.number, full_length(self.problem, trial.params)))
        start = None
        if may_start(situation):
            start = self.propose(situation)
        return Decision(start or wait_or_finish(situation))

    @abstractmethod
    def propose(self, situation: Situation) -> Start | None:
        """The next trial, or None when the space is exhausted."""

    def start(self, params: Params | None, **note: object) -> Start | None:
        """The action that trains `params` in full, or None if no point was found."""
        if params is None:
            return None
        return Start(params, full_length(self.problem, params), note)

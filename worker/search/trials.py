"""What all policies need to know about trials."""

import math
from abc import ABC, abstractmethod

from cnntune.spec.base import Params
from cnntune.spec.states import StopReason, TrialState
from cnntune.worker.search.points import Points
from cnntune.worker.search.policy import Decision, Finish, Problem, Resume, Situation, Start, TrialSnapshot, Wait


def merit(problem: Problem, trial: TrialSnapshot, epochs: int | None = None) -> float:
    """The trial's score within `epochs`, signed so that more is better. Minus infinity where it has none."""
    curve = trial.curve[:epochs]
    if trial.state.broken or not curve:
        return -math.inf
    return max(curve) if problem.maximize else -min(curve)


def full_length(problem: Problem, params: Params) -> int:
    estimate = problem.estimate(params)
    return estimate.epochs if estimate else 1


def pause_at(problem: Problem, params: Params, epoch: int) -> int:
    """`epoch`, or the full length for a point that cannot be resumed."""
    estimate = problem.estimate(params)
    return estimate.epochs if estimate and not estimate.resumable else epoch


def may_start(situation: Situation) -> bool:
    return situation.trials_left is None or situation.trials_left > 0


def wait_or_finish(situation: Situation) -> Wait | Finish:
    """The action when there is nothing to start or resume."""
    if any(trial.state.pending for trial in situation.trials):
        return Wait()
    return Finish(StopReason.EXHAUSTED if may_start(situation) else StopReason.MAX_TRIALS)


class FullLengthPolicy(ABC):
    """Trains every trial to its end, so that it only has points to choose."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.points = Points(problem)

    def decide(self, situation: Situation) -> Decision:
        self.points.update(situation)
        for trial in situation.trials:
            if trial.state is TrialState.PAUSED:
                return Decision(Resume(trial.number, full_length(self.problem, trial.params)))
        start = self.propose(situation) if may_start(situation) else None
        return Decision(start or wait_or_finish(situation))

    @abstractmethod
    def propose(self, situation: Situation) -> Start | None:
        """The next trial, or None when the space is exhausted."""

    def start(self, params: Params | None, **note: object) -> Start | None:
        return None if params is None else Start(params, full_length(self.problem, params), note)

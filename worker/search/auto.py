"""`auto`: asynchronous successive halving, cheap models first."""

from cnntune.spec.states import TrialState
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start
from cnntune.worker.search.trials import full_length, may_start, merit, wait_or_finish


class AutoPolicy:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._points = Points(problem)

    def decide(self, situation: Situation) -> Decision:
        problem = self._problem
        self._points.update(situation)
        params = self._points.draw(seeded(problem, situation)) if may_start(situation) else None
        paused = [trial for trial in situation.trials if trial.state is TrialState.PAUSED]
        for trial in sorted(paused, key=lambda trial: -merit(problem, trial)):
            done = len(trial.curve)
            rivals = [merit(problem, other, done) for other in situation.trials if len(other.curve) >= done]
            places = len(rivals) // 3 if params is not None else max(len(rivals) // 3, 1)
            if sum(rival > merit(problem, trial) for rival in rivals) < places:
                return Decision(Resume(trial.number, min(max(3 * done, 1), full_length(problem, trial.params))))
        return Decision(wait_or_finish(situation) if params is None else Start(params, 1))

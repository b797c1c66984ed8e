"""The networks from scratch in `model.scratch`, as one rival of the backbones. `AutoPolicy` searches among them."""

import math
from dataclasses import replace

from cnntune.spec.backbones.compiling import ORIGIN, SCRATCH
from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.worker.search.auto.policy import AutoPolicy
from cnntune.worker.search.policy import Decision, Estimate, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.pretrained.candidates import Candidate, SplitSizes, from_scratch
from cnntune.worker.search.trials import full_length, merit

_FIRST_LOOK = 1 / 12
"""The share of its epochs that the first network gets before it is judged."""
# Training on the reference machine of `durations.py`, in forward FLOPs.
_FLOPS_A_SECOND = 1.2e10
_TRACING_SECONDS = 4.0
_MOST_OF_THE_TIME = 0.7
"""The largest share of the time left that one candidate from scratch asks for."""


def is_from_scratch(trial: TrialSnapshot) -> bool:
    return trial.params.get(ORIGIN) == SCRATCH


class Scratch:
    """Offers training from scratch to the look-ahead, and spends the time that it is given."""

    def __init__(self, problem: Problem, space: Space, sizes: SplitSizes) -> None:
        """`space` has the parameters of `model.scratch` alone."""
        self._problem = problem
        self._sizes = sizes
        self._first_point = _in_whole_space(space.at(0.5))
        self._auto = AutoPolicy(
            replace(problem, space=space, estimate=lambda params: problem.estimate(_in_whole_space(params)))
        )

    def best(self, situation: Situation) -> tuple[Candidate, TrialSnapshot] | None:
        """The best network from scratch so far, if one has a score."""
        scored = [each for each in situation.trials if is_from_scratch(each) and each.curve and not each.state.broken]
        if not scored:
            return None
        trial = max(scored, key=lambda each: merit(self._problem, each))
        return from_scratch(len(trial.curve) / full_length(self._problem, trial.params)), trial

    def candidates(self, situation: Situation, seconds: float, slowness: float) -> dict[Candidate, float]:
        """The training from scratch that could be done with `seconds` left, and the seconds that each would take."""
        estimate = self._problem.estimate(self._first_point)
        if estimate is None:
            return {}
        if best := self.best(situation):
            return _further_training(*best, estimate, seconds)
        if any(map(is_from_scratch, situation.trials)):
            # The first network is still training, or it broke.
            return {}
        full_seconds = estimate.epochs * self._sizes.train * estimate.flops / _FLOPS_A_SECOND
        shortest = _first_look(estimate) / estimate.epochs
        affordable = _MOST_OF_THE_TIME * seconds / (full_seconds * slowness)
        longest = min(max(affordable, shortest), 1)
        return {
            from_scratch(share): (_TRACING_SECONDS + share * full_seconds) * slowness for share in (shortest, longest)
        }

    def decide(self, situation: Situation, seconds: float) -> Decision | None:
        """What `AutoPolicy` starts or resumes among the networks from scratch, with a budget of `seconds`."""
        own = list(filter(is_from_scratch, situation.trials))
        if not own:
            return self._start_first()
        trials = [replace(trial, params=_in_own_space(trial.params)) for trial in own]
        decision = self._auto.decide(replace(situation, trials=trials, seconds_left=seconds, earlier=()))
        action = decision.action
        if isinstance(action, Start):
            return replace(decision, action=replace(action, params=_in_whole_space(action.params)))
        if isinstance(action, Resume):
            return decision
        return None

    def _start_first(self) -> Decision | None:
        estimate = self._problem.estimate(self._first_point)
        if estimate is None:
            return None
        return Decision(Start(self._first_point, _first_look(estimate)))


def _further_training(
    best: Candidate, trial: TrialSnapshot, estimate: Estimate, seconds: float
) -> dict[Candidate, float]:
    """More training at the pace of the best network so far, if more than an epoch of it fits."""
    full_seconds = trial.seconds / best.share
    more = min(_MOST_OF_THE_TIME * seconds, full_seconds)
    if more <= full_seconds / estimate.epochs:
        return {}
    return {from_scratch(min(best.share + more / full_seconds, 1)): more}


def _first_look(estimate: Estimate) -> int:
    return math.ceil(_FIRST_LOOK * estimate.epochs)


def _in_whole_space(params: Params) -> Params:
    return {ORIGIN: SCRATCH, **params}


def _in_own_space(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != ORIGIN}

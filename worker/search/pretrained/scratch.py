"""The networks from scratch in `model.scratch`, as one rival of the backbones. `AutoPolicy` searches among them."""

import math
from dataclasses import replace

from cnntune.spec.backbones.compiling import ORIGIN, SCRATCH
from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.worker.search.auto.policy import AutoPolicy
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.pretrained.candidates import Candidate, SplitSizes, from_scratch
from cnntune.worker.search.trials import full_length, merit

_LOOK = 1 / 12
"""The share of its epochs that the first network gets before it is judged."""
_FLOPS_A_SECOND, _TRACING_SECONDS = 1.2e10, 4.0
"""In forward FLOPs, on one core with AVX2."""
_MOST_OF_THE_TIME = 0.7


def is_from_scratch(trial: TrialSnapshot) -> bool:
    return trial.params.get(ORIGIN) == SCRATCH


class Scratch:
    def __init__(self, problem: Problem, space: Space, sizes: SplitSizes) -> None:
        self._problem, self._sizes = problem, sizes
        self._middle = _in_whole_space(space.at(0.5))
        self._auto = AutoPolicy(
            replace(problem, space=space, estimate=lambda params: problem.estimate(_in_whole_space(params)))
        )

    def best(self, situation: Situation) -> tuple[Candidate, TrialSnapshot] | None:
        scored = [each for each in situation.trials if is_from_scratch(each) and each.curve and not each.state.broken]
        if not scored:
            return None
        trial = max(scored, key=lambda each: merit(self._problem, each))
        return from_scratch(len(trial.curve) / full_length(self._problem, trial.params)), trial

    def offers(self, situation: Situation, seconds: float, slowness: float) -> dict[Candidate, float]:
        """What could be done in `seconds`, with the time that it would take."""
        if (estimate := self._problem.estimate(self._middle)) is None:
            return {}
        if best := self.best(situation):
            done, whole = best[0].share, best[1].seconds / best[0].share
            more = min(_MOST_OF_THE_TIME * seconds, whole)
            return {from_scratch(min(done + more / whole, 1)): more} if more > whole / estimate.epochs else {}
        if any(map(is_from_scratch, situation.trials)):
            return {}
        whole = estimate.epochs * self._sizes.train * estimate.flops / _FLOPS_A_SECOND
        look = math.ceil(_LOOK * estimate.epochs) / estimate.epochs
        shares = look, min(max(_MOST_OF_THE_TIME * seconds / (whole * slowness), look), 1)
        return {from_scratch(share): (_TRACING_SECONDS + share * whole) * slowness for share in shares}

    def decide(self, situation: Situation, seconds: float) -> Decision | None:
        own = list(filter(is_from_scratch, situation.trials))
        if not own:
            estimate = self._problem.estimate(self._middle)
            return Decision(Start(self._middle, math.ceil(_LOOK * estimate.epochs))) if estimate else None
        trials = [replace(trial, params=_in_own_space(trial.params)) for trial in own]
        decision = self._auto.decide(replace(situation, trials=trials, seconds_left=seconds, earlier=()))
        if isinstance(action := decision.action, Start):
            return replace(decision, action=replace(action, params=_in_whole_space(action.params)))
        return decision if isinstance(action, Resume) else None


def _in_whole_space(params: Params) -> Params:
    return {ORIGIN: SCRATCH, **params}


def _in_own_space(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != ORIGIN}

"""Pretrained backbones step by step, and `auto` among the networks from scratch where those can keep up.

One network from scratch gets a short look after the first backbone. If it is a rival, backbones get half of the time.
"""

import math
from dataclasses import replace

from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.compiling import ORIGIN, SCRATCH
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.base import Params
from cnntune.spec.defaults.backbones import FINE_TUNE, SHARE, SHRINKAGE, TUNING_EPOCHS
from cnntune.spec.defaults.templates import USUAL_MINUTES
from cnntune.spec.language.space import Choice, Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.policy import AutoPolicy
from cnntune.worker.search.policy import Decision, Finish, Problem, Resume, Situation, Start, TrialView, Wait
from cnntune.worker.search.stages.steps import Steps
from cnntune.worker.search.trials import full_length, may_start, merit, wait_or_finish

_LOOK_SHARE, _SECONDS_FOR_AN_EARLY_LOOK = 1 / 12, 100
_RIVAL_AFTER_A_LOOK, _RIVAL_AT_ITS_END = 2.5, 1.5
"""The most that a rival's error may be, in multiples of the best backbone's."""
_LAST_SECONDS = 15
"""The export of a large model is a better use of them than a network that is far behind."""


def is_staged(plan: SearchPlan) -> bool:
    """Whether `auto` has the space of `spec/defaults/backbones`, perhaps with other values in its lists."""
    source, parameters = plan.source, {each.name: each for each in plan.space.parameters}
    if not isinstance(source, Backbones) or plan.spec.search.algorithm != "auto":
        return False
    needed = {**dict.fromkeys((*source.compiled.names, FINE_TUNE), 0), SHARE: 1}
    lists = {name: each.values for name, each in parameters.items() if isinstance(each, Choice)}
    return (
        all(value in lists.get(name, ()) and len(lists[name]) > 1 for name, value in needed.items())
        and {name for name in parameters if name in CATALOGUE} == set(source.compiled.names)
        and TUNING_EPOCHS in lists
        and SHRINKAGE in parameters
    )


class StagedPolicy:
    def __init__(self, problem: Problem, plan: SearchPlan) -> None:
        assert isinstance(plan.source, Backbones)
        self._problem, self._plan = problem, plan
        scratch = plan.source.compiled.scratch
        self._space = scratch.space if scratch else Space(parameters=())
        estimate = lambda params: problem.estimate(_in_whole_space(params))  # noqa: E731
        self._auto = AutoPolicy(replace(problem, space=self._space, estimate=estimate)) if scratch else None

    def decide(self, situation: Situation) -> Decision:
        decision = self._decide(situation)
        timed = [t.number for t in situation.trials if t.state is TrialState.PAUSED and t.note.get("timing")]
        return replace(decision, drop=[*decision.drop, *timed])

    def _decide(self, situation: Situation) -> Decision:
        trials = [trial for trial in situation.trials if trial.params.get(ORIGIN) != SCRATCH]
        for trial in trials:
            if trial.state is TrialState.PAUSED and not trial.note.get("timing"):
                return Decision(Resume(trial.number, full_length(self._problem, trial.params)))
        seconds = situation.seconds_left
        if seconds is None:
            seconds = 60 * USUAL_MINUTES - sum(trial.seconds for trial in trials) / situation.workers
        own = [trial for trial in situation.trials if trial.params.get(ORIGIN) == SCRATCH]
        has_model = any(trial.state is TrialState.COMPLETED for trial in trials)
        if has_model and not own and seconds > _SECONDS_FOR_AN_EARLY_LOOK and (look := self._look(situation)):
            return Decision(look)
        is_rival = self._is_rival(own, trials)
        steps = Steps(self._problem, self._plan, situation, trials, seconds / 2 if is_rival else seconds)
        action = steps.next() if may_start(situation) else None
        is_looking = any(trial.state.pending and trial.note.get("look") for trial in own)
        if is_looking and isinstance(action, Start) and steps.is_costly(action):
            return Decision(Wait())
        if action or is_rival:
            return Decision(action) if action else self._from_scratch(situation, own)
        if own:
            return Decision(self._to_its_end(own[0], seconds) or wait_or_finish(situation))
        is_worth_a_look = seconds > _LAST_SECONDS or not has_model
        return Decision((self._look(situation) if is_worth_a_look else None) or wait_or_finish(situation))

    def _look(self, situation: Situation) -> Start | None:
        middle = _in_whole_space(self._space.at(0.5))
        estimate = self._problem.estimate(middle) if self._auto and may_start(situation) else None
        return Start(middle, math.ceil(estimate.epochs * _LOOK_SHARE), {"look": True}) if estimate else None

    def _to_its_end(self, trial: TrialView, seconds: float) -> Resume | None:
        """Early epochs can mislead, so spare time goes to the rest of them."""
        epochs = full_length(self._problem, trial.params)
        if trial.state is not TrialState.PAUSED or not trial.curve:
            return None
        needed = trial.seconds * (epochs / len(trial.curve) - 1)
        return Resume(trial.number, epochs, {}) if needed < seconds - _LAST_SECONDS else None

    def _is_rival(self, own: list[TrialView], pretrained: list[TrialView]) -> bool:
        def error(trials: list[TrialView]) -> float:
            best = max((merit(self._problem, trial) for trial in trials), default=-math.inf)
            return 1 - best if self._problem.maximize else -best

        if error(pretrained) == math.inf:
            return bool(own)
        has_ended = any(trial.state is TrialState.COMPLETED for trial in own)
        return error(own) <= error(pretrained) * (_RIVAL_AT_ITS_END if has_ended else _RIVAL_AFTER_A_LOOK)

    def _from_scratch(self, situation: Situation, own: list[TrialView]) -> Decision:
        assert self._auto
        trials = [
            replace(trial, params={name: value for name, value in trial.params.items() if name != ORIGIN})
            for trial in own
        ]
        decision = self._auto.decide(replace(situation, trials=trials, earlier=()))
        if isinstance(action := decision.action, Start):
            return replace(decision, action=replace(action, params=_in_whole_space(action.params)))
        return replace(decision, action=wait_or_finish(situation)) if isinstance(action, Wait | Finish) else decision


def _in_whole_space(params: Params) -> Params:
    return {ORIGIN: SCRATCH, **params}

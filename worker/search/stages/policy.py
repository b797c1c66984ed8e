"""Pretrained backbones step by step, and then `auto` among the networks from scratch, with whatever time is left."""

from dataclasses import replace

from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.compiling import SCRATCH, WEIGHTS
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.base import Params
from cnntune.spec.defaults.backbones import FINE_TUNE, SHARE, SHRINKAGE, TUNING_EPOCHS
from cnntune.spec.defaults.templates import USUAL_MINUTES
from cnntune.spec.language.space import Choice, Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.policy import AutoPolicy
from cnntune.worker.search.policy import Decision, Finish, Problem, Resume, Situation, Start, Wait
from cnntune.worker.search.stages.steps import Steps
from cnntune.worker.search.trials import full_length, may_start, wait_or_finish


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
        trials = [trial for trial in situation.trials if trial.params.get(WEIGHTS) != SCRATCH]
        for trial in trials:
            if trial.state is TrialState.PAUSED:
                return Decision(Resume(trial.number, full_length(self._problem, trial.params)))
        seconds = situation.seconds_left
        if seconds is None:
            seconds = 60 * USUAL_MINUTES - sum(trial.seconds for trial in trials) / situation.workers
        action = Steps(self._problem, self._plan, situation, trials, seconds).next() if may_start(situation) else None
        return Decision(action) if action else self._from_scratch(situation)

    def _from_scratch(self, situation: Situation) -> Decision:
        if self._auto is None:
            return Decision(wait_or_finish(situation))
        trials = [
            replace(trial, params={name: value for name, value in trial.params.items() if name != WEIGHTS})
            for trial in situation.trials
            if trial.params[WEIGHTS] == SCRATCH
        ]
        middle = _in_whole_space(self._space.at(0.5))
        if not trials and may_start(situation) and (estimate := self._problem.estimate(middle)):
            return Decision(Start(middle, estimate.epochs))
        decision = self._auto.decide(replace(situation, trials=trials, earlier=()))
        if isinstance(action := decision.action, Start):
            return replace(decision, action=replace(action, params=_in_whole_space(action.params)))
        return replace(decision, action=wait_or_finish(situation)) if isinstance(action, Wait | Finish) else decision


def _in_whole_space(params: Params) -> Params:
    return {WEIGHTS: SCRATCH, **params}

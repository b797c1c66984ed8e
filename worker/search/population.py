"""`pbt`: population-based training (Jaderberg et al., 2017), in which no worker waits for a generation.

Trials pause several times in their length. One that is then among the worst is dropped for a child of one of the best:
a new trial that goes on from that parent's checkpoint, with slightly other values.
"""

import math
from collections.abc import Iterator
from random import Random

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.spec.states import TrialState
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.trials import full_length, may_start, pause_at, wait_or_finish

_ROUNDS = 5
_REPLACED_SHARE = 0.25
"""Of the trials at each pause: the worst so many are dropped, and the best so many are parents."""
_FEWEST_FOUNDERS, _USUAL_FOUNDERS = 4, 8
_STEP = 0.12
"""How far a child's value typically moves, as a share of its range."""
_ATTEMPTS = 30
_INHERITED_EPOCHS = "inherited_epochs"
"""The key of a child's note."""


class PopulationPolicy:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._points = problem, Points(problem)

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        random = seeded(self._problem, situation)
        paused = [trial for trial in situation.trials if trial.state is TrialState.PAUSED]
        founders = sum(_INHERITED_EPOCHS not in trial.note for trial in situation.trials)
        # Workers that find nothing to go on with begin another population.
        is_founding = not paused or founders % _population_size(situation)
        if is_founding and may_start(situation) and (params := self._points.draw(random)) is not None:
            return Decision(Start(params, self._next_pause(params, 0)))
        if not paused:
            return Decision(wait_or_finish(situation))
        # The least advanced go first, and the worst of those, so that their betters are still there to inherit from.
        trial = min(paused, key=lambda each: (self._progress(each), self._score(each, len(each.curve))))
        if may_start(situation) and (child := self._child_in_place_of(trial, situation, random)):
            return Decision(child, drop=[trial.number])
        return Decision(Resume(trial.number, self._next_pause(trial.params, len(trial.curve))))

    def _child_in_place_of(self, trial: TrialSnapshot, situation: Situation, random: Random) -> Start | None:
        epoch = len(trial.curve)
        # A child's inherited epochs would count its parent twice.
        peers = [each for each in situation.trials if len(each.curve) >= epoch > each.note.get(_INHERITED_EPOCHS, 0)]
        peers = sorted((each for each in peers if not each.state.broken), key=lambda each: self._score(each, epoch))
        count = int(_REPLACED_SHARE * len(peers))
        if trial not in peers[:count]:
            return None
        parents = [each for each in peers[-count:] if each.state is TrialState.PAUSED]
        for parent in random.sample(parents, len(parents)):
            children = (each for each in self._variations(parent.params, random) if self._fits(each, parent.params))
            if (params := self._points.first_open(children)) is not None:
                note = {_INHERITED_EPOCHS: len(parent.curve)}
                return Start(params, self._next_pause(params, len(parent.curve)), note, parent.number)
        return None

    def _variations(self, params: Params, random: Random) -> Iterator[Params]:
        def vary(parameter: Parameter) -> object:
            if parameter.name not in params:
                return parameter.from_unit(0.5)
            value = params[parameter.name]
            if not _is_amount(value):
                return value
            step = random.gauss(0, max(_STEP, 1 / parameter.count if parameter.count else 0))
            moved = parameter.from_unit(min(max(parameter.to_unit(value) + step, 0), 1))
            return moved if _is_amount(moved) else value

        return (self._problem.space.point(vary) for _ in range(_ATTEMPTS))

    def _fits(self, child: Params, parent: Params) -> bool:
        """Whether the parent's checkpoint is one of the child's model."""
        own, parents = self._problem.estimate(child), self._problem.estimate(parent)
        return child.keys() == parent.keys() and own == parents

    def _next_pause(self, params: Params, epoch: int) -> int:
        length = full_length(self._problem, params)
        interval = math.ceil(length / _ROUNDS)
        return pause_at(self._problem, params, min((epoch // interval + 1) * interval, length))

    def _progress(self, trial: TrialSnapshot) -> float:
        return len(trial.curve) / full_length(self._problem, trial.params)

    def _score(self, trial: TrialSnapshot, epoch: int) -> float:
        """At that very epoch, since it is the last weights that a child inherits. More is better."""
        if not epoch:
            return -math.inf
        return trial.curve[epoch - 1] if self._problem.maximize else -trial.curve[epoch - 1]


def _population_size(situation: Situation) -> int:
    """A population has about as many children as founders."""
    size = max(_USUAL_FOUNDERS, 2 * situation.workers)
    if situation.trials_left is None:
        return size
    return max(min(size, (len(situation.trials) + situation.trials_left) // 2), _FEWEST_FOUNDERS)


def _is_amount(value: object) -> bool:
    """Whole numbers give a model its shape, and at 0 a layer or an optimizer's state may be missing altogether."""
    return isinstance(value, float) and value != 0

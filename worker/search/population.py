"""`pbt`: population-based training (Jaderberg et al., 2017), in which no worker waits for a generation.

A population begins with random trials, its founders. Trials pause several times in their length. One that is then among
the worst is dropped for a child of one of the best: a new trial that goes on from that parent's checkpoint (exploit),
with slightly other values (explore).
"""

import math
from collections.abc import Iterator
from random import Random

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.spec.states import TrialState
from cnntune.worker.search.points import Points, perturb, seeded
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.trials import full_length, may_start, pause_at, wait_or_finish

_ROUNDS = 5
"""Into how many parts pauses cut a trial's length."""
_REPLACED_SHARE = 0.25
"""At each pause, this share of the trials counts as the worst, and an equal share as the best."""
_FEWEST_FOUNDERS = 4
"""With fewer, the worst quarter would be empty."""
_USUAL_FOUNDERS = 8
_STEP = 0.12
"""How far a child's value typically moves, as a share of its range."""
_MOST_VARIATIONS = 30
"""How many variations of one parent are drawn in search of an open point."""
_INHERITED_EPOCHS = "inherited_epochs"
"""The key of a child's note. A trial without it is a founder."""


class PopulationPolicy:
    """Fills a population with founders, and then resumes or replaces each trial as it pauses."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._points = Points(problem)

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        random = seeded(self._problem, situation)
        paused = [trial for trial in situation.trials if trial.state is TrialState.PAUSED]
        founders = sum(_INHERITED_EPOCHS not in trial.note for trial in situation.trials)
        lacks_founders = founders % _population_size(situation) > 0
        # Workers that find nothing to go on with begin another population.
        if (lacks_founders or not paused) and may_start(situation):
            founder = self._points.draw(random)
            if founder is not None:
                return Decision(Start(founder, self._next_pause(founder, 0)))
        if not paused:
            return Decision(wait_or_finish(situation))
        # Of the least advanced trials the worst goes first, so that better ones are still paused and can be parents.
        trial = min(paused, key=lambda each: (self._progress(each), self._merit_at(each, len(each.curve))))
        if may_start(situation) and (child := self._child_in_place_of(trial, situation, random)):
            return Decision(child, drop=[trial.number])
        return Decision(Resume(trial.number, self._next_pause(trial.params, len(trial.curve))))

    def _child_in_place_of(self, trial: TrialSnapshot, situation: Situation, random: Random) -> Start | None:
        """A child of one of the best trials, if `trial` is among the worst at its epoch."""
        epoch = len(trial.curve)
        peers = [each for each in situation.trials if _trained_epoch_itself(each, epoch) and not each.state.broken]
        peers.sort(key=lambda each: self._merit_at(each, epoch))
        count = int(_REPLACED_SHARE * len(peers))
        if trial not in peers[:count]:
            return None
        parents = [each for each in peers[-count:] if each.state is TrialState.PAUSED]
        for parent in random.sample(parents, len(parents)):
            variations = self._variations(parent.params, random)
            params = self._points.first_open(each for each in variations if self._can_inherit(each, parent.params))
            if params is not None:
                note = {_INHERITED_EPOCHS: len(parent.curve)}
                return Start(params, self._next_pause(params, len(parent.curve)), note, parent.number)
        return None

    def _variations(self, params: Params, random: Random) -> Iterator[Params]:
        def vary(parameter: Parameter) -> object:
            if parameter.name not in params:
                return parameter.from_unit(0.5)
            value = params[parameter.name]
            if not _may_vary(value):
                return value
            moved = perturb(parameter, value, random, _STEP)
            if not _may_vary(moved):
                return value
            return moved

        return (self._problem.space.point(vary) for _ in range(_MOST_VARIATIONS))

    def _can_inherit(self, child: Params, parent: Params) -> bool:
        """Whether the child's model has the shapes and the length of the parent's, and so can load its checkpoint."""
        estimate = self._problem.estimate
        return estimate(child) == estimate(parent) and child.keys() == parent.keys()

    def _next_pause(self, params: Params, epoch: int) -> int:
        length = full_length(self._problem, params)
        interval = math.ceil(length / _ROUNDS)
        end_of_round = (epoch // interval + 1) * interval
        return pause_at(self._problem, params, min(end_of_round, length))

    def _progress(self, trial: TrialSnapshot) -> float:
        return len(trial.curve) / full_length(self._problem, trial.params)

    def _merit_at(self, trial: TrialSnapshot, epoch: int) -> float:
        """The signed score at that very epoch, and not the best so far: a child inherits the last weights."""
        if not epoch:
            return -math.inf
        return self._problem.sign * trial.curve[epoch - 1]


def _population_size(situation: Situation) -> int:
    """How many founders a population has."""
    size = max(_USUAL_FOUNDERS, 2 * situation.workers)
    if situation.trials_left is None:
        return size
    # Half of a trial budget is left for children.
    budget = len(situation.trials) + situation.trials_left
    return max(min(size, budget // 2), _FEWEST_FOUNDERS)


def _trained_epoch_itself(trial: TrialSnapshot, epoch: int) -> bool:
    """False for an epoch that a child inherited: its score there is the parent's, which would be counted twice."""
    inherited: int = trial.note.get(_INHERITED_EPOCHS, 0)
    return inherited < epoch <= len(trial.curve)


def _may_vary(value: object) -> bool:
    """Whole numbers give a model its shape, and at 0 a layer or an optimizer's state may be missing altogether."""
    return isinstance(value, float) and value != 0

"""`hyperband`: KerasTuner's Hyperband oracle, with a promotion resuming the same trial from its checkpoint.

A bracket is one run of successive halving: many random points train briefly in its first round, and the best third of
each round is promoted to the next, longer one. Brackets are numbered from 0, in the order in which they open.

Each trial's note names its bracket and the last round it entered. The oracle's brackets are rebuilt from those notes.
"""

import math
from collections import defaultdict
from functools import cached_property
from random import Random
from typing import Any

from cnntune.spec.base import Params
from cnntune.spec.states import TrialState
from cnntune.worker.search.oracles import (
    CURSOR,
    BracketOracle,
    HyperbandSchedule,
    NewPoint,
    RoundEntry,
    cursor,
    restore_draws,
    to_params,
    unit_space,
)
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.trials import full_length, may_start, merit, pause_at, wait_or_finish

_LENGTH_SAMPLE = 30
"""Where `epochs` is searched, the schedule is made for the longest of so many random points."""


class HyperbandPolicy:
    """Takes the next step of the oldest bracket that has one, and opens a new bracket when none has."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._points = Points(problem)

    def decide(self, situation: Situation) -> Decision:
        self._points.update(situation)
        brackets: dict[int, list[TrialSnapshot]] = defaultdict(list)
        for trial in situation.trials:
            if "bracket" in trial.note:
                brackets[trial.note["bracket"]].append(trial)
            elif trial.state is TrialState.PAUSED:
                # The user's own starting points belong to no bracket, and train in full.
                return Decision(Resume(trial.number, full_length(self._problem, trial.params)))
        spare_point = None
        if may_start(situation):
            spare_point = self._points.draw(seeded(self._problem, situation))
        newest = max(brackets, default=-1)
        drop: list[int] = []
        for bracket in [*sorted(brackets), newest + 1]:
            members = brackets[bracket]
            paused = [trial.number for trial in members if trial.state is TrialState.PAUSED]
            is_training = any(trial.state.pending for trial in members)
            if bracket < newest and not paused and not is_training:
                continue
            action = self._next_step(situation, bracket, members, spare_point)
            if action:
                return Decision(action, drop)
            if not is_training:
                # No further result will come, so these trials will never be promoted.
                drop += paused
        return Decision(wait_or_finish(situation), drop)

    def _next_step(
        self, situation: Situation, bracket: int, members: list[TrialSnapshot], spare_point: Params | None
    ) -> Start | Resume | None:
        """What the oracle does next in one bracket, or None while it has nothing to do there.

        `spare_point` is any open point, or None if no more may start.
        """
        oracle = BracketOracle(self._schedule, self._depth(bracket), self._unit_space)
        trial_of: dict[str, TrialSnapshot] = {}
        for trial in members:
            entries = [self._entry(trial, bracket, index) for index in range(trial.note["round"] + 1)]
            oracle.add_trial(entries)
            trial_of |= {entry.trial_id: trial for entry in entries}
        has_promoted = any(trial.note["round"] for trial in members)
        if spare_point is None or has_promoted:
            oracle.close()
        restore_draws(oracle, self._problem, situation, self._points)

        while (step := oracle.ask()) is not None:
            if isinstance(step, NewPoint):
                # The oracle gives up after a few draws, even while open points remain.
                params = spare_point
                if step.positions:
                    params = to_params(self._problem.space, step.positions)
                assert params is not None
                note = {"bracket": bracket, "round": 0, CURSOR: cursor(oracle)}
                return Start(params, self._end_of_round(bracket, 0, params), note)
            promoted = trial_of.get(step.trial_id)
            if promoted and promoted.state is TrialState.PAUSED:
                until = max(self._end_of_round(bracket, step.round_index, promoted.params), len(promoted.curve) + 1)
                return Resume(promoted.number, until, {**promoted.note, "round": step.round_index})
        return None

    def _entry(self, trial: TrialSnapshot, bracket: int, round_index: int) -> RoundEntry:
        """What the oracle is told of a trial in one of the rounds that it has entered."""
        name = f"{trial.number}/{round_index}"
        is_latest = round_index == trial.note["round"]
        if is_latest and trial.state.pending:
            return RoundEntry(name, status="RUNNING")
        if is_latest and trial.state is not TrialState.PAUSED:
            # A trial that cannot go on ranks last, so that it takes no promotion from one that can.
            return RoundEntry(name)
        epochs = self._end_of_round(bracket, round_index, trial.params)
        return RoundEntry(name, score=merit(self._problem, trial, epochs))

    def _depth(self, bracket: int) -> int:
        """How often this bracket cuts its trials down. Brackets go from the deepest to 0, and then start over."""
        count = self._schedule.bracket_count
        return count - 1 - bracket % count

    def _end_of_round(self, bracket: int, round_index: int, params: Params) -> int:
        """The epoch at which a round ends for a point: the same share of its own full length as for any other."""
        scheduled = self._schedule.last_epoch(self._depth(bracket), round_index)
        epoch = math.ceil(scheduled * full_length(self._problem, params) / self._schedule.max_epochs)
        return pause_at(self._problem, params, epoch)

    @cached_property
    def _schedule(self) -> HyperbandSchedule:
        sample = Points(self._problem).sample(Random(0), _LENGTH_SAMPLE)
        return HyperbandSchedule(max((full_length(self._problem, params) for params in sample), default=1))

    @cached_property
    def _unit_space(self) -> Any:
        return unit_space(self._problem.space)

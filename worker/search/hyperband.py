"""`hyperband`: KerasTuner's Hyperband oracle, with a promotion resuming the same trial from its checkpoint.

Each trial's note names its bracket and the last round it entered. The oracle's brackets are rebuilt from those notes.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from types import SimpleNamespace
from typing import Any

from keras_tuner.oracles import HyperbandOracle

from cnntune.spec.base import Params
from cnntune.spec.states import TrialState
from cnntune.worker.search.oracles import OBJECTIVE, cursor, restore_draws, to_params, unit_space
from cnntune.worker.search.points import Points, seeded
from cnntune.worker.search.policy import Decision, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.trials import full_length, may_start, merit, pause_at, wait_or_finish


@dataclass
class _Entry:
    """One trial in one round, with the attributes that the oracle reads. With no trial, it only fills a place."""

    trial_id: str
    trial: TrialSnapshot | None = None
    status: str = "COMPLETED"
    score: float = -math.inf
    hyperparameters: Any = field(default_factory=lambda: SimpleNamespace(values={}))


class HyperbandPolicy:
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
                return Decision(Resume(trial.number, full_length(self._problem, trial.params)))
        spare = self._points.draw(seeded(self._problem, situation)) if may_start(situation) else None
        newest = max(brackets, default=-1)
        drop: list[int] = []
        for serial in [*sorted(brackets), newest + 1]:
            members = brackets[serial]
            if serial < newest and not any(t.state.pending or t.state is TrialState.PAUSED for t in members):
                continue
            action = self._ask(situation, serial, members, spare)
            if action:
                return Decision(action, drop)
            if not any(trial.state.pending for trial in members):
                drop += [trial.number for trial in members if trial.state is TrialState.PAUSED]
        return Decision(wait_or_finish(situation), drop)

    def _ask(
        self, situation: Situation, serial: int, members: list[TrialSnapshot], spare: Params | None
    ) -> Start | Resume | None:
        """What the oracle does next in one bracket, or None while it has nothing to do there."""
        oracle = self._oracle(serial, members, is_closed=spare is None or any(t.note["round"] for t in members))
        restore_draws(oracle, self._problem, situation, self._points)
        while True:
            name = f"skipped-{len(oracle.trials)}"
            response = oracle.populate_space(name)
            values = response.get("values")
            if response["status"] == "IDLE":
                return None
            if not values or values["tuner/round"] == 0:
                # The oracle gives up while open points remain.
                params = to_params(self._problem.space, values) if values else spare
                assert params is not None
                note = {"bracket": serial, "round": 0, "cursor": cursor(oracle)}
                return Start(params, self._length(serial, 0, params), note)
            trial = oracle.trials[values["tuner/trial_id"]].trial
            if trial and trial.state is TrialState.PAUSED:
                until = max(self._length(serial, values["tuner/round"], trial.params), len(trial.curve) + 1)
                return Resume(trial.number, until, {**trial.note, "round": values["tuner/round"]})
            oracle.trials[name] = _Entry(name)

    def _oracle(self, serial: int, members: list[TrialSnapshot], is_closed: bool) -> Any:
        """An oracle that holds this bracket alone. A closed bracket's empty places are filled, so that it goes on."""
        oracle = _OneBracket(OBJECTIVE, self._max_epochs, seed=1, hyperparameters=self._unit_space)
        depth = self._depth(serial)
        rounds: list[list[dict[str, str | None]]] = [[] for _ in range(depth + 1)]
        for trial in members:
            past = None
            for index in range(trial.note["round"] + 1):
                entry = self._entry(trial, serial, index)
                oracle.trials[entry.trial_id] = entry
                rounds[index].append({"past_id": past, "id": entry.trial_id})
                past = entry.trial_id
        for place in range(len(members), oracle._get_size(depth, 0) if is_closed else 0):
            oracle.trials[f"empty-{place}"] = _Entry(f"empty-{place}")
            rounds[0].append({"past_id": None, "id": f"empty-{place}"})
        oracle._brackets = [{"bracket_num": depth, "rounds": rounds}]
        return oracle

    def _entry(self, trial: TrialSnapshot, serial: int, index: int) -> _Entry:
        name = f"{trial.number}/{index}"
        if index == trial.note["round"] and trial.state.pending:
            return _Entry(name, status="RUNNING")
        if index == trial.note["round"] and trial.state is not TrialState.PAUSED:
            # It ranks last, so that a trial that cannot go on costs no promotion.
            return _Entry(name)
        return _Entry(name, trial, score=merit(self._problem, trial, self._length(serial, index, trial.params)))

    def _depth(self, serial: int) -> int:
        """How many times this bracket halves. Brackets go from the deepest to none, and then start over."""
        count: int = self._schedule._get_num_brackets()
        return count - 1 - serial % count

    def _length(self, serial: int, index: int, params: Params) -> int:
        """Where this round ends for a point: the same share of its own full length as for any other."""
        epochs: int = self._schedule._get_epochs(self._depth(serial), index)
        share = math.ceil(epochs * full_length(self._problem, params) / self._max_epochs)
        return pause_at(self._problem, params, share)

    @cached_property
    def _max_epochs(self) -> int:
        sample = Points(self._problem).sample(Random(0), 30)
        return max((full_length(self._problem, params) for params in sample), default=1)

    @cached_property
    def _unit_space(self) -> Any:
        return unit_space(self._problem.space)

    @cached_property
    def _schedule(self) -> Any:
        return HyperbandOracle(OBJECTIVE, self._max_epochs, seed=1)


class _OneBracket(HyperbandOracle):
    """Answers IDLE where it would open another bracket, and STOPPED where it finds no new point."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        self._current_bracket, self._current_iteration, self.hyperband_iterations = 0, 0, 1
        self.ongoing_trials = {"any": None}
        response: dict[str, Any] = super().populate_space(trial_id)
        is_filling = any(len(b["rounds"][0]) < self._get_size(b["bracket_num"], 0) for b in self._brackets)
        return {"status": "STOPPED"} if response["status"] == "IDLE" and is_filling else response

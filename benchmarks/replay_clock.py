"""Runs a policy against known learning curves, on a simulated clock."""

import heapq
import math
import time
from dataclasses import dataclass, field, replace

from cnntune.spec.language.space import point_key
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Finish, Resume, Situation, Start, TrialSnapshot, Wait


@dataclass(frozen=True)
class Run:
    """What training one point would give."""

    curve: list[float]
    seconds: list[float]
    """For each epoch of the curve, and for the one that breaks, if one does."""
    ending: TrialState = TrialState.COMPLETED
    setup_seconds: float = 0.0
    resume_seconds: float = 0.0
    inference_ms: float = 0.0


@dataclass
class Simulation:
    """Carries decisions out as a search does, and raises on any that breaks the policies' contract."""

    policy: object
    task: object
    """Has a `problem`, and a `run(params)` that gives a `Run`."""
    workers: int = 1
    max_trials: int | None = None
    max_seconds: float | None = None
    target: float = math.inf
    earlier: list = field(default_factory=list)
    trials: list = field(default_factory=list)
    now: float = 0.0
    busy_seconds: float = 0.0
    last_start: tuple = (0.0, 0.0)
    """The time and the busy seconds when the newest trial started."""
    scores: list = field(default_factory=list)
    """The time and score of each epoch."""
    decision_seconds: list = field(default_factory=list)
    """The number of trials at each decision, and its CPU time."""
    most_paused: int = 0
    stop_reason: str | None = None

    def __post_init__(self):
        self._events = []
        self._runs = {}
        self._paused = 0
        self._keys = {point_key(trial.params) for trial in self.trials}

    def run(self):
        self.stop_reason = None
        while self.stop_reason is None:
            self._fill_workers()
            if self.stop_reason is None:
                self._advance()
        return self

    def situation(self):
        return Situation(
            trials=tuple(self.trials),
            trials_left=None if self.max_trials is None else self.max_trials - len(self.trials),
            seconds_left=None if self.max_seconds is None else self.max_seconds - self.now,
            workers=self.workers,
            earlier=self.earlier,
        )

    def _fill_workers(self):
        while len(self._events) < self.workers:
            situation = self.situation()
            started = time.thread_time()
            decision = self.policy.decide(situation)
            self.decision_seconds.append((len(self.trials), time.thread_time() - started))
            for number in decision.drop:
                self._move(number, TrialState.PAUSED, state=TrialState.STOPPED)
            match decision.action:
                case Start() as start:
                    self._start(start)
                case Resume(number, until_epoch, note):
                    note = self.trials[number - 1].note if note is None else note
                    self._move(number, TrialState.PAUSED, state=TrialState.RUNNING, until_epoch=until_epoch, note=note)
                    self._schedule(number, self._runs[number].resume_seconds)
                case Wait():
                    assert self._events, "waits for nothing"
                    return
                case Finish(reason):
                    assert not self._events, "finishes while a trial is pending"
                    self._finish(reason)
                    return

    def _start(self, start):
        key = point_key(start.params)
        assert key not in self._keys, "starts a point twice"
        assert self.task.problem.estimate(start.params), "starts an infeasible point"
        assert self.max_trials is None or len(self.trials) < self.max_trials, "starts too many trials"
        self._keys.add(key)
        self.last_start = self.now, self.busy_seconds
        number = len(self.trials) + 1
        run = self._runs[number] = self.task.run(start.params)
        self.trials.append(
            TrialSnapshot(
                number, start.params, TrialState.RUNNING, (), 0, run.setup_seconds, start.until_epoch, start.note
            )
        )
        if start.parent:
            self._inherit(number, start.parent)
        self._schedule(number, run.setup_seconds)

    def _inherit(self, number, parent_number):
        """The child goes on along its own point's curve. What inherited weights are worth is not simulated."""
        child, parent, run = self.trials[number - 1], self.trials[parent_number - 1], self._runs[number]
        estimate, done = self.task.problem.estimate, len(parent.curve)
        assert parent.state is TrialState.PAUSED, "inherits from a trial that has no checkpoint"
        assert estimate(child.params) == estimate(parent.params), "inherits from another model"
        assert len(run.seconds) > done, "inherits more epochs than its own run has"
        self._runs[number] = replace(run, curve=[*parent.curve, *run.curve[done:]])
        self.trials[number - 1] = replace(child, curve=list(parent.curve))

    def _schedule(self, number, delay=0.0):
        trial = self.trials[number - 1]
        length = self.task.problem.estimate(trial.params).epochs
        assert len(trial.curve) < trial.until_epoch <= length, "asks for an impossible epoch"
        heapq.heappush(self._events, (self.now + delay + self._runs[number].seconds[len(trial.curve)], number))

    def _advance(self):
        """Goes on to the end of the next epoch."""
        then, number = self._events[0]
        is_late = self.max_seconds is not None and then > self.max_seconds
        then = self.max_seconds if is_late else then
        self.busy_seconds += (then - self.now) * len(self._events)
        self.now = then
        if is_late:
            self._finish("max_minutes")
            return
        heapq.heappop(self._events)
        trial, run = self.trials[number - 1], self._runs[number]
        done = len(trial.curve) + 1
        state = TrialState.PAUSED if done == trial.until_epoch else TrialState.RUNNING
        if done == len(run.seconds):
            state = run.ending
        seconds = trial.seconds + run.seconds[done - 1]
        measured = {"curve": run.curve[:done], "seconds": seconds, "inference_ms": run.inference_ms}
        self._move(number, TrialState.RUNNING, state=state, **measured)
        if state is TrialState.RUNNING:
            self._schedule(number)
        if not run.ending.broken:
            self.scores.append((self.now, run.curve[done - 1]))
            if run.curve[done - 1] >= self.target:
                self._finish("target")

    def _move(self, number, expected, **changes):
        trial = self.trials[number - 1]
        assert trial.state is expected, f"trial {number} is {trial.state}, not {expected}"
        self.trials[number - 1] = replace(trial, **changes)
        self._paused += (changes["state"] is TrialState.PAUSED) - (expected is TrialState.PAUSED)
        self.most_paused = max(self.most_paused, self._paused)

    def _finish(self, reason):
        self.stop_reason = reason
        self._events.clear()
        for trial in self.trials:
            if trial.state in (TrialState.PAUSED, TrialState.RUNNING):
                self._move(trial.number, trial.state, state=TrialState.STOPPED)

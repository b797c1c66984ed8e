"""One attempt at a trial, on any engine: its epochs, from where it was left until the monitor or the recipe ends it."""

import math
import time
from typing import Any

from cnntune.spec.network.advice import advise
from cnntune.spec.objectives import is_maximized
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, DivergedError, EpochReport, FatalSearchError, Monitor
from cnntune.worker.training.device import memory_in_use
from cnntune.worker.training.engines.base import AttemptEnded, Engine
from cnntune.worker.training.engines.schedule import plateau_scale, should_stop
from cnntune.worker.training.engines.state import LoopState

SECONDS_PER_CALL = 0.25
"""Long enough that Python's share is slight, and short enough for live progress and a prompt cancel."""
MOST_STEPS_PER_CALL = 4096
_SPIKE, _EXPLOSION = 10_000, 30
"""A loss has exploded if one batch's is this many times the first, or if a whole epoch's is and stays so."""
VALIDATION_SCORES = "validation_scores"
_MOST_STORED_SCORES = 2_000_000


class EpochLoop:
    def __init__(self, engine: Engine, reason: str, state: LoopState, monitor: Monitor) -> None:
        self._engine = engine
        self._setup = setup = engine.setup
        self._plan = setup.assignment.plan
        self._monitor = monitor
        self._watch = setup.watch
        self._scores, self._monitored = state.scores, state.monitored
        self.checkpoint = setup.checkpoint
        """The last that the monitor took."""
        self.first_loss = state.first_loss
        profile = setup.assignment.profile or Profile()
        self._profile = profile.model_copy(update={"engine": engine.name, "engine_reason": reason})
        self._steps = (0, 1, profile.samples_per_second)
        self._last_call = self._last_memory_check = -math.inf
        self._worked = self._working_seconds()

    def run(self) -> bool:
        """True if the recipe ran to its end or stopped early, False if the monitor ended it."""
        try:
            if not self._is_over():
                self._engine.run(self)
        except AttemptEnded:
            return self._is_over()
        return True

    @property
    def epoch(self) -> int:
        return len(self._scores)

    @property
    def best_score(self) -> float | None:
        return (max if self._plan.maximize else min)(self._scores, default=None)

    @property
    def rate_scale(self) -> float:
        schedule = self._setup.recipe.schedule
        return plateau_scale(schedule, self._gains()) if schedule.type == "plateau" else 1.0

    def check_loss(self, total: float, samples: float, batch_size: int) -> None:
        if not math.isfinite(total):
            raise DivergedError(f"The loss is {total} in epoch {self.epoch + 1}. Lower the learning rate.")
        feed = self._setup.feed
        self.first_loss = self.first_loss or max(total / samples, feed.ordinary_loss)
        # The sum only grows and the limit is fixed, so the verdict does not depend on how often it is looked at.
        if total > self.first_loss * (_SPIKE * batch_size + _EXPLOSION * feed.epoch_samples):
            raise self._exploded(total / samples)

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> None:
        with self._watch("callbacks"):
            self._steps, self._last_call = (step, steps, samples_per_second), time.perf_counter()
            if not self._monitor.on_steps(*self._steps):
                raise AttemptEnded

    def show_life(self, *steps: Any) -> None:
        if time.perf_counter() - self._last_call >= SECONDS_PER_CALL:
            self.on_steps(*steps or self._steps)

    def end_epoch(self, metrics: dict[str, float]) -> None:
        self._check(metrics)
        metrics = {name: self._setup.feed.task.reported(name, value) for name, value in metrics.items()}
        self._scores.append(metrics[self._plan.objective])
        if monitor := self._monitor_name:
            self._monitored.append(metrics[monitor])
        timed = self._watch("checkpoints")
        with self._watch("callbacks"):
            before, self._worked = self._worked, self._working_seconds()
            report = EpochReport(
                epoch=self.epoch,
                seconds=self._worked - before,
                metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
                profile=self._updated_profile(),
                state=timed(self._state),
                weights=timed(self._weights),
            )
            if not self._monitor.on_epoch(report) or self._is_over():
                raise AttemptEnded

    def discount_time(self) -> None:
        with self._watch("callbacks"):
            self._worked = self._working_seconds()

    def _is_over(self) -> bool:
        stopping, epochs = self._setup.recipe.early_stopping, self._engine.epochs
        gains = self._gains()
        if monitor := self._monitor_name:
            gains = [value if is_maximized(monitor) else -value for value in self._monitored]
        return self.epoch >= (epochs or math.inf) or (stopping is not None and should_stop(stopping, gains))

    @property
    def _monitor_name(self) -> str | None:
        stopping = self._setup.recipe.early_stopping
        return stopping.monitor if stopping and stopping.monitor != self._plan.objective else None

    def _gains(self) -> list[float]:
        given = self._setup.assignment.curve[: self.epoch]
        return [score if self._plan.maximize else -score for score in (*given, *self._scores[len(given) :])]

    def _state(self) -> Arrays:
        own = LoopState(self._engine.name, self.first_loss, self._scores, self._monitored)
        self.checkpoint = self._engine.state() | own.arrays()
        return self.checkpoint

    def _weights(self) -> Arrays:
        options, scores = self._plan.spec.search, self._setup.validation_scores
        if scores is None or scores.size > _MOST_STORED_SCORES or not (options.ensemble or options.threshold_rule):
            return self._engine.weights()
        return self._engine.weights() | {VALIDATION_SCORES: scores}

    def _working_seconds(self) -> float:
        return sum(self._watch.seconds[part] for part in ("input_wait", "compute", "validation"))

    def _check(self, metrics: dict[str, float]) -> None:
        objective = self._plan.objective
        for place, name in (("search.objective", objective), ("training.early_stopping.monitor", self._monitor_name)):
            if name and name not in metrics:
                raise FatalSearchError(f"{place}: The trial logs no {name}, but {', '.join(metrics)}.")
        losses = [metrics[name] for name in ("loss", "val_loss") if name in metrics]
        if not all(map(math.isfinite, losses)):
            raise DivergedError(
                f"The model's output is no longer finite after epoch {self.epoch + 1}. Lower the learning rate."
            )
        if not math.isfinite(metrics[objective]):
            raise DivergedError(f"{objective} is {metrics[objective]} after epoch {self.epoch + 1}.")
        if self.first_loss and losses and min(losses) > _EXPLOSION * self.first_loss:
            raise self._exploded(losses[0])

    def _exploded(self, loss: float) -> DivergedError:
        return DivergedError(f"The loss exploded to {loss:.3g} in epoch {self.epoch + 1}. Lower the learning rate.")

    def _updated_profile(self) -> Profile:
        seconds, feed = dict(self._watch.seconds), self._setup.feed
        stepping = max(seconds["compute"] + seconds["input_wait"], 1e-9)
        update = {"samples_per_second": self._engine.samples_trained(self.epoch) / stepping, "seconds": seconds}
        self._profile = self._profile.model_copy(update=update | self._engine.profile())
        # An epoch of evolution can be shorter than a look at the memory.
        if self._engine.name != "evolution" or time.perf_counter() - self._last_memory_check >= SECONDS_PER_CALL:
            self._last_memory_check = time.perf_counter()
            memory = max(self._profile.peak_memory_bytes, memory_in_use(feed.device))
            has_pipeline = self._plan.spec.has_pipeline
            advice = advise(self._profile, self._setup.blueprint, feed.epoch_samples, has_pipeline=has_pipeline)
            self._profile = self._profile.model_copy(update={"peak_memory_bytes": memory, "advice": advice})
        return self._profile

"""One attempt at a trial, on any engine: its epochs, from where it was left until the monitor or the recipe ends it."""

import math
import time
from typing import Any

from cnntune.spec.network.advice import advise
from cnntune.spec.objectives import is_maximized
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, DivergedError, EpochReport, FatalSearchError, Monitor
from cnntune.worker.training.device import memory_in_use
from cnntune.worker.training.engines.base import SECONDS_PER_CALL, AttemptEnded, Engine
from cnntune.worker.training.engines.schedule import plateau_scale, should_stop
from cnntune.worker.training.engines.state import LoopState

_SPIKE = 10_000
"""The loss has exploded if a single batch's is about this many times the first loss."""
_EXPLOSION = 30
"""The loss has also exploded if an epoch's training and validation losses are both this many times the first loss."""
VALIDATION_SCORES = "validation_scores"
"""The name under which these are stored with the weights. They spare ensembles and thresholds a pass over the data."""
_MOST_STORED_SCORES = 2_000_000
"""More values than this are computed again when they are needed, so that the stored weights stay small."""


class EpochLoop:
    """Runs an engine, reports its epochs, and decides on divergence, plateaus and early stopping.

    It is the `EpochControl` that the engine is given, which documents its methods.
    """

    def __init__(self, engine: Engine, reason: str, state: LoopState, monitor: Monitor) -> None:
        """`reason` says why this engine was chosen, for the profile."""
        self._engine = engine
        self._setup = setup = engine.setup
        self._plan = setup.assignment.plan
        self._monitor = monitor
        self._watch = setup.watch
        self._scores = state.scores
        self._monitored = state.monitored
        self.checkpoint = setup.checkpoint
        """The last checkpoint that the monitor asked for."""
        self.first_loss = state.first_loss
        profile = setup.assignment.profile or Profile()
        self._profile = profile.model_copy(update={"engine": engine.name, "engine_reason": reason})
        self._progress = (0, 1, profile.samples_per_second)
        """The last arguments of `on_steps`."""
        self._last_report = -math.inf
        self._last_memory_check = -math.inf
        self._reported_seconds = self._working_seconds()
        """The working time up to the end of the last epoch."""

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
        if not self._scores:
            return None
        return max(self._scores, key=self._signed)

    @property
    def rate_scale(self) -> float:
        schedule = self._setup.recipe.schedule
        if schedule.type != "plateau":
            return 1.0
        return plateau_scale(schedule, self._signed_curve())

    def check_loss(self, total: float, samples: float, batch_size: int) -> None:
        if not math.isfinite(total):
            raise DivergedError(f"The loss is {total} in epoch {self.epoch + 1}. Lower the learning rate.")
        feed = self._setup.feed
        if not self.first_loss:
            self.first_loss = max(total / samples, feed.ordinary_loss)
        # The sum only grows and the limit is fixed, so the outcome does not depend on how often this is called.
        if total > self.first_loss * (_SPIKE * batch_size + _EXPLOSION * feed.epoch_samples):
            raise self._exploded(total / samples)

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> None:
        with self._watch("callbacks"):
            self._progress = (step, steps, samples_per_second)
            self._last_report = time.perf_counter()
            if not self._monitor.on_steps(step, steps, samples_per_second):
                raise AttemptEnded

    def show_life(self, *progress: Any) -> None:
        if time.perf_counter() - self._last_report >= SECONDS_PER_CALL:
            self.on_steps(*(progress or self._progress))

    def end_epoch(self, metrics: dict[str, float]) -> None:
        self._check_metrics(metrics)
        metrics = {name: self._setup.feed.task.reported(name, value) for name, value in metrics.items()}
        self._scores.append(metrics[self._plan.objective])
        if self._stopping_metric:
            self._monitored.append(metrics[self._stopping_metric])
        # As a decorator, so that the copying is timed only if the monitor asks for a copy.
        timed_as_checkpoint = self._watch("checkpoints")
        with self._watch("callbacks"):
            seconds_before = self._reported_seconds
            self._reported_seconds = self._working_seconds()
            self._update_profile()
            report = EpochReport(
                epoch=self.epoch,
                seconds=self._reported_seconds - seconds_before,
                metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
                profile=self._profile,
                state=timed_as_checkpoint(self._take_checkpoint),
                weights=timed_as_checkpoint(self._weights),
            )
            if not self._monitor.on_epoch(report) or self._is_over():
                raise AttemptEnded

    def discount_time(self) -> None:
        with self._watch("callbacks"):
            self._reported_seconds = self._working_seconds()

    def _is_over(self) -> bool:
        epochs = self._engine.epochs
        if epochs and self.epoch >= epochs:
            return True
        stopping = self._setup.recipe.early_stopping
        return stopping is not None and should_stop(stopping, self._stopping_curve())

    @property
    def _stopping_metric(self) -> str | None:
        """The metric that early stopping goes by, unless that is the objective."""
        stopping = self._setup.recipe.early_stopping
        if stopping and stopping.monitor != self._plan.objective:
            return stopping.monitor
        return None

    def _stopping_curve(self) -> list[float]:
        """What early stopping goes by after each epoch, signed so that more is better."""
        if not self._stopping_metric:
            return self._signed_curve()
        if is_maximized(self._stopping_metric):
            return self._monitored
        return [-value for value in self._monitored]

    def _signed_curve(self) -> list[float]:
        """The objective after each epoch, signed so that more is better. The assignment's curve takes precedence."""
        given = self._setup.assignment.curve[: self.epoch]
        return [self._signed(score) for score in (*given, *self._scores[len(given) :])]

    def _signed(self, score: float) -> float:
        return score if self._plan.maximize else -score

    def _take_checkpoint(self) -> Arrays:
        own = LoopState(self._engine.name, self.first_loss, self._scores, self._monitored)
        self.checkpoint = self._engine.state() | own.arrays()
        return self.checkpoint

    def _weights(self) -> Arrays:
        search = self._plan.spec.search
        scores = self._setup.validation_scores
        are_needed = search.ensemble or search.threshold_rule
        if are_needed and scores is not None and scores.size <= _MOST_STORED_SCORES:
            return self._engine.weights() | {VALIDATION_SCORES: scores}
        return self._engine.weights()

    def _working_seconds(self) -> float:
        return sum(self._watch.seconds[part] for part in ("input_wait", "compute", "validation"))

    def _check_metrics(self, metrics: dict[str, float]) -> None:
        objective = self._plan.objective
        required = {"search.objective": objective, "training.early_stopping.monitor": self._stopping_metric}
        for field, name in required.items():
            if name and name not in metrics:
                raise FatalSearchError(f"{field}: The trial logs no {name}, but {', '.join(metrics)}.")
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

    def _update_profile(self) -> None:
        seconds = dict(self._watch.seconds)
        stepping_seconds = max(seconds["compute"] + seconds["input_wait"], 1e-9)
        timings = {
            "samples_per_second": self._engine.samples_trained(self.epoch) / stepping_seconds,
            "seconds": seconds,
        }
        self._profile = self._profile.model_copy(update=timings | self._engine.profile())
        # An epoch of evolution can take less time than measuring the memory does.
        if self._engine.name != "evolution" or time.perf_counter() - self._last_memory_check >= SECONDS_PER_CALL:
            self._update_memory_and_advice()

    def _update_memory_and_advice(self) -> None:
        self._last_memory_check = time.perf_counter()
        feed = self._setup.feed
        memory = max(self._profile.peak_memory_bytes, memory_in_use(feed.device))
        has_pipeline = self._plan.spec.has_pipeline
        advice = advise(self._profile, self._setup.blueprint, feed.epoch_samples, has_pipeline=has_pipeline)
        self._profile = self._profile.model_copy(update={"peak_memory_bytes": memory, "advice": advice})

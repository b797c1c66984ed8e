"""One attempt at a trial: its epochs, from where it was left until the monitor or the recipe ends it."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, Assignment, DivergedError, EpochReport, Monitor
from cnntune.worker.training.device import memory_in_use
from cnntune.worker.training.engines.fast.program import Totals
from cnntune.worker.training.engines.fast.stepper import Stepper
from cnntune.worker.training.engines.schedule import should_stop
from cnntune.worker.training.engines.state import LoopState
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.sources.building import weights_of

_SECONDS_PER_CALL = 0.25
"""Long enough that Python's share is slight, and short enough for live progress and a prompt cancel."""
_MOST_STEPS_PER_CALL = 4096
_SPIKE, _EXPLOSION = 10_000, 30
"""A loss has exploded if one batch's is this many times the first, or if a whole epoch's is and stays so."""


class EpochLoop:
    def __init__(
        self,
        assignment: Assignment,
        stepper: Stepper,
        progress: LoopState,
        monitor: Monitor,
        watch: Stopwatch,
        advise: Callable[[Profile], tuple[str, ...]],
    ) -> None:
        self._stepper = stepper
        self._program = stepper.program
        self._feed = stepper.feed
        self._recipe = stepper.recipe
        self._objective = assignment.plan.objective
        self._progress = progress
        self._monitor = monitor
        self._watch = watch
        self._advise = advise
        self._profile = assignment.profile or Profile()
        self._speed = self._profile.samples_per_second
        self._last_call = time.perf_counter()
        self._merit = "accuracy" if self._program.head.is_classifier else "mae"

    def run(self) -> bool:
        while not self._is_over():
            before = self._working_seconds()
            metrics = self._train_epoch()
            validation = metrics and self._validate()
            if not metrics or not validation:
                return False
            metrics |= {f"val_{name}": value for name, value in validation.items()}
            self._check_epoch(metrics)
            self._progress.scores.append(metrics[self._objective])
            if not self._report(metrics, self._working_seconds() - before):
                return self._is_over()
        return True

    def _is_over(self) -> bool:
        scores = self._progress.scores
        return len(scores) >= self._recipe.epochs or should_stop(self._recipe.early_stopping, self._objective, scores)

    def _working_seconds(self) -> float:
        return sum(self._watch.seconds[part] for part in ("input_wait", "compute", "validation"))

    def _train_epoch(self) -> dict[str, float] | None:
        self._stepper.begin_epoch(len(self._progress.scores))
        totals = Totals(0, 0, 0, 0, 0)
        while totals.steps < self._stepper.steps:
            # The trial's first step goes alone: its loss is what later ones are held against.
            wanted = self._steps_per_call() if self._progress.first_loss else 1
            before, totals = totals, self._stepper.advance(min(wanted, self._stepper.steps - int(totals.steps)))
            self._watch.move(totals.input_wait - before.input_wait, "compute", "input_wait")
            self._speed = self._stepper.batch_size / self._stepper.seconds_per_step
            self._check_steps(totals)
            if not self._call_back(int(totals.steps)):
                return None
        own = self._program.head.take_own_metrics()
        return own | {"loss": totals.loss / totals.samples, self._merit: totals.merit / totals.samples}

    def _steps_per_call(self) -> int:
        if self._recipe.steps_per_execution != "auto":
            return self._recipe.steps_per_execution
        return min(max(int(_SECONDS_PER_CALL / self._stepper.seconds_per_step), 1), _MOST_STEPS_PER_CALL)

    def _call_back(self, step: int) -> bool:
        with self._watch("callbacks"):
            self._last_call = time.perf_counter()
            return self._monitor.on_steps(step, self._stepper.steps, self._speed)

    def _validate(self) -> dict[str, float] | None:
        def goes_on() -> bool:
            return time.perf_counter() - self._last_call < _SECONDS_PER_CALL or self._call_back(self._stepper.steps)

        with self._watch("tracing"):
            self._program.predictor.trace(self._feed)
        with self._watch("validation"), np.errstate(all="ignore"):
            prediction = self._program.predictor(self._feed, self._feed.split.validation, goes_on)
            if prediction is None:
                return None
            self._profile = self._profile.model_copy(update={"inference_ms": prediction.seconds_per_sample * 1000})
            return prediction.metrics(self._merit, self._objective.removeprefix("val_"))

    def _check_steps(self, totals: Totals) -> None:
        if not math.isfinite(totals.loss):
            raise DivergedError(f"The loss is {totals.loss} in {self._where()}. Lower the learning rate.")
        if not self._progress.first_loss:
            self._progress.first_loss = max(totals.loss / totals.samples, self._feed.ordinary_loss)
        # The sum only grows and the limit is fixed, so the verdict does not depend on how often it is looked at.
        allowed = _SPIKE * self._stepper.batch_size + _EXPLOSION * len(self._feed.split.train)
        if totals.loss > self._progress.first_loss * allowed:
            raise self._exploded(totals.loss / totals.samples)

    def _check_epoch(self, metrics: dict[str, float]) -> None:
        if not all(map(math.isfinite, metrics.values())):
            raise DivergedError(
                f"The model's output is no longer finite after {self._where()}. Lower the learning rate."
            )
        if min(metrics["loss"], metrics["val_loss"]) > _EXPLOSION * self._progress.first_loss:
            raise self._exploded(metrics["loss"])

    def _exploded(self, loss: float) -> DivergedError:
        return DivergedError(f"The loss exploded to {loss:.3g} in {self._where()}. Lower the learning rate.")

    def _where(self) -> str:
        return f"epoch {len(self._progress.scores) + 1}"

    def _report(self, metrics: dict[str, float], seconds: float) -> bool:
        def timed(copy: Callable[[], Arrays]) -> Callable[[], Arrays]:
            return self._watch("checkpoints")(copy)

        with self._watch("callbacks"):
            report = EpochReport(
                epoch=len(self._progress.scores),
                seconds=seconds,
                metrics=metrics,
                profile=self._updated_profile(),
                state=timed(lambda: self._program.state() | self._progress.arrays()),
                weights=timed(lambda: weights_of(self._program.model)),
            )
            return self._monitor.on_epoch(report)

    def _updated_profile(self) -> Profile:
        seconds = dict(self._watch.seconds)
        samples = len(self._progress.scores) * len(self._feed.split.train)
        update: dict[str, Any] = {
            "samples_per_second": samples / (seconds["compute"] + seconds["input_wait"]),
            "seconds": seconds,
            "peak_memory_bytes": max(self._profile.peak_memory_bytes, memory_in_use(self._feed.device)),
            "batch_size": self._stepper.batch_size,
            "micro_batch_size": self._stepper.micro_batch_size,
            "steps_per_execution": min(self._steps_per_call(), self._stepper.steps),
            "mixed_precision": self._program.speedups.half_precision,
        }
        profile = self._profile.model_copy(update=update)
        self._profile = profile.model_copy(update={"advice": self._advise(profile)})
        return self._profile

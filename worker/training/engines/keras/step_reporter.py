"""The Keras callback through which `fit` reports to the epoch loop."""

import time
from collections.abc import Callable
from typing import Any

import keras

from cnntune.worker.training.engines.base import EpochControl
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.sources.compilation import scalars


class StepReporter(keras.callbacks.Callback):
    """Times what `fit` does, and calls three functions: as an epoch begins, after its steps, and as it ends."""

    def __init__(
        self,
        loop: EpochControl,
        watch: Stopwatch,
        begin_epoch: Callable[[], None],
        after_steps: Callable[[int, float, dict[str, Any]], None],
        end_epoch: Callable[[dict[str, float]], None],
    ) -> None:
        """`after_steps` is given how many steps of this epoch are done, the seconds for each, and the logs."""
        super().__init__()
        self._loop = loop
        self._watch = watch
        self._begin_epoch = begin_epoch
        self._after_steps = after_steps
        self._end_epoch = end_epoch
        self._first_step = 0
        self._started = 0.0
        self.is_traced = False
        """Until it is, a step's time counts as tracing."""
        self.has_stepped = False

    @property
    def epoch_steps(self) -> int | None:
        """How many steps an epoch has, if Keras knows."""
        steps: int | None = (self.params or {}).get("steps")
        return steps

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        part = "compute" if self.is_traced else "tracing"
        self._watch.switch(part)
        self._first_step = batch
        self._started = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watch.switch("compute")
        self.is_traced = self.has_stepped = True
        done = batch + 1
        if self.epoch_steps:
            # Keras counts an epoch's last call as a whole `steps_per_execution`, even if fewer steps were left.
            done = min(done, self.epoch_steps)
        seconds_per_step = (time.perf_counter() - self._started) / max(done - self._first_step, 1)
        self._after_steps(done, seconds_per_step, logs or {})

    def on_test_begin(self, logs: Any = None) -> None:
        self._watch.switch("validation")

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._loop.show_life()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._watch.switch("compute")
        self.has_stepped = True
        self._end_epoch(scalars(logs or {}))

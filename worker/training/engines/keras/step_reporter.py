"""The Keras callback through which `fit` reports to the epoch loop."""

import time
from collections.abc import Callable
from typing import Any

import keras

from cnntune.worker.training.engines.base import EpochControl
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.sources.compilation import scalars


class StepReporter(keras.callbacks.Callback):
    def __init__(
        self,
        loop: EpochControl,
        watch: Stopwatch,
        begin: Callable[[], None],
        after_steps: Callable[[int, float, dict[str, Any]], None],
        end: Callable[[dict[str, float]], None],
    ) -> None:
        """`after_steps` is given how many steps of this epoch are done, the time of each, and the logs."""
        super().__init__()
        self._loop, self._watch = loop, watch
        self._begin, self._after_steps, self._end = begin, after_steps, end
        self._first_step, self._started = 0, 0.0
        self.is_traced = False
        self.has_stepped = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._watch.switch("compute" if self.is_traced else "tracing")
        self._first_step, self._started = batch, time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watch.switch("compute")
        self.is_traced = self.has_stepped = True
        done = min(batch + 1, (self.params or {}).get("steps") or batch + 1)
        self._after_steps(done, (time.perf_counter() - self._started) / max(done - self._first_step, 1), logs or {})

    def on_test_begin(self, logs: Any = None) -> None:
        self._watch.switch("validation")

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._loop.show_life()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._watch.switch("compute")
        self.has_stepped = True
        self._end(scalars(logs or {}))

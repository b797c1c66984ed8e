"""Takes a trial's steps on a program, in smaller micro-batches whenever memory runs out."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import OutOfMemoryError
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.engines.fast.program import Program, Totals
from cnntune.worker.training.engines.schedule import rate_factors
from cnntune.worker.training.engines.stopwatch import Stopwatch


@dataclass
class Stepper:
    program: Program
    feed: Feed
    recipe: Recipe
    optimizer: Any
    """Read for its settings only, which the recipe's optimizer and a user's Keras optimizer name alike."""
    dropout_rates: Sequence[float]
    seed: int
    batch_size: int
    micro_batch_size: int
    watch: Stopwatch
    seconds_per_step: float = math.inf
    _epoch: int = 0
    _rate_scale: float = 1.0
    _step: int = 0
    _batches: Any = field(default=None, repr=False)

    @property
    def steps(self) -> int:
        """In one epoch."""
        return -(-self.feed.epoch_samples // self.batch_size)

    def begin_epoch(self, epoch: int, rate_scale: float = 1.0) -> None:
        self._epoch, self._step, self._rate_scale = epoch, 0, rate_scale
        self.program.begin_epoch()
        self._open()

    def advance(self, steps: int) -> Totals:
        stop = self._step + steps
        while True:
            try:
                return self._advance_to(stop)
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                if self.micro_batch_size == 1:
                    raise OutOfMemoryError(
                        "Not even one sample fits in memory. Try a smaller model or input."
                    ) from None
            self.micro_batch_size = -(-self.micro_batch_size // 2)
            self._step = int(self.program.totals().steps)
            self._open()

    def _open(self) -> None:
        with self.watch("input_wait" if self.feed.is_traced(self.recipe) else "tracing"):
            self._batches = self.feed.training(self.recipe, self.batch_size, self.seed, self._epoch, self._step)

    def _advance_to(self, stop: int) -> Totals:
        micro_batch = self.micro_batch_size if self.micro_batch_size < self.batch_size else None
        store = self.feed.store(self.recipe)
        if not self.program.is_traced(self._batches, store, micro_batch):
            with self.watch("tracing"):
                self._run(self._step, store, micro_batch)
        with self.watch("compute"):
            start = time.perf_counter()
            self._run(stop, store, micro_batch)
            totals = self.program.totals()
            self.seconds_per_step = (time.perf_counter() - start) / max(stop - self._step, 1)
        self._step = stop
        return totals

    def _run(self, stop: int, store: Any, micro_batch: int | None) -> None:
        first = self._epoch * self.steps + self._step
        steps = np.arange(first, first + stop - self._step)
        factors = self._rate_scale * rate_factors(self.recipe.schedule, steps, self.steps, self.recipe.epochs)
        columns = [*self.dropout_rates, *self.program.update.settings(self.optimizer, steps, factors)]
        settings = np.empty((len(steps), len(columns)), np.float32)
        for index, column in enumerate(columns):
            settings[:, index] = column
        # Counting down keeps dropout's seeds apart from the feed's.
        self.program.run(self._batches, store, settings, np.array([~self.seed, first], np.int64), micro_batch)

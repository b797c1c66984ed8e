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
    """One trial's position in its epoch, and the values that it gives a program, which other trials may share."""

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
        return math.ceil(self.feed.epoch_samples / self.batch_size)

    def begin_epoch(self, epoch: int, rate_scale: float = 1.0) -> None:
        self._epoch = epoch
        self._step = 0
        self._rate_scale = rate_scale
        self.program.begin_epoch()
        self._open_batches()

    def advance(self, steps: int) -> Totals:
        """Takes this many more steps, and returns the epoch's totals so far."""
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
            self.micro_batch_size = math.ceil(self.micro_batch_size / 2)
            # The failed step has changed nothing but used its batch, so the input starts again from that step.
            self._step = int(self.program.totals().steps)
            self._open_batches()

    def _open_batches(self) -> None:
        part = "input_wait" if self.feed.is_traced(self.recipe) else "tracing"
        with self.watch(part):
            self._batches = self.feed.training(self.recipe, self.batch_size, self.seed, self._epoch, self._step)

    def _advance_to(self, stop: int) -> Totals:
        micro_batch = None
        if self.micro_batch_size < self.batch_size:
            micro_batch = self.micro_batch_size
        device_samples = self.feed.device_samples(self.recipe)
        if not self.program.is_traced(self._batches, device_samples, micro_batch):
            # A run of no steps only traces.
            with self.watch("tracing"):
                self._run(self._step, device_samples, micro_batch)
        with self.watch("compute"):
            start = time.perf_counter()
            self._run(stop, device_samples, micro_batch)
            totals = self.program.totals()
            self.seconds_per_step = (time.perf_counter() - start) / max(stop - self._step, 1)
        self._step = stop
        return totals

    def _run(self, stop: int, device_samples: Any, micro_batch: int | None) -> None:
        # These steps are counted from the start of the trial.
        first = self._epoch * self.steps + self._step
        steps = np.arange(first, first + stop - self._step)
        factors = self._rate_scale * rate_factors(self.recipe.schedule, steps, self.steps, self.recipe.epochs)
        columns = [*self.dropout_rates, *self.program.update.settings(self.optimizer, steps, factors)]
        settings = np.empty((len(steps), len(columns)), np.float32)
        for index, column in enumerate(columns):
            settings[:, index] = column
        # The complement of the seed is negative, which keeps dropout's seeds apart from the feed's.
        dropout_seed = np.array([~self.seed, first], np.int64)
        self.program.run(self._batches, device_samples, settings, dropout_seed, micro_batch)

"""Trains by `model.fit`, and falls back on smaller micro-batches or plainer options when that fails."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras_tuner

from cnntune.worker.contract import Arrays, FatalSearchError
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.engines.base import VERDICTS, Engine, Epochs, TrialSetup, described
from cnntune.worker.training.engines.keras.fitter import Fitter
from cnntune.worker.training.engines.keras.options import FitOptions
from cnntune.worker.training.engines.keras.own_fit import OwnFitRun
from cnntune.worker.training.engines.keras.progress import Progress
from cnntune.worker.training.engines.keras.tuner import run_trial
from cnntune.worker.training.engines.validation import validate


class KerasEngine(Engine):
    name = "keras"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._key = (self.name, *setup.trial_key, setup.assignment.memory_kills)
        self._fitter: Fitter | None = setup.traces.get(self._key) if setup.checkpoint is not None else None
        self._network = self._fitter.network if self._fitter else setup.network
        self._options = self._fitter.options if self._fitter else FitOptions.choose(setup, self._network)
        self._state = setup.checkpoint
        """After the last finished epoch, which a fallback goes back to."""
        self._progress: Progress | None = None
        self._profile: dict[str, Any] = {}
        self._fallback = ""

    @property
    def epochs(self) -> int | None:
        return None if self._network.own_fit else self.setup.recipe.epochs

    def run(self, loop: Epochs) -> None:
        while True:
            self._progress = None
            with self._falling_back(), self.setup.watch("tracing"):
                return self._run_own_fit(loop) if self._network.own_fit else self._run_fit(loop)
            self._fitter = None
            gc.collect()
            with self.setup.watch("tracing"):
                self._network = self.setup.build()

    def state(self) -> Arrays:
        if self._network.own_fit is not None:
            return self._network.decisions | self._options.arrays()
        assert self._state is not None
        return self._state

    def weights(self) -> Arrays:
        return self._network.weights()

    def profile(self) -> dict[str, Any]:
        options = self._options
        warnings = (*self._network.warnings, *filter(None, [self._fallback]))
        return {
            "batch_size": options.batch_size,
            "micro_batch_size": options.micro_batch_size,
            "steps_per_execution": options.steps_per_execution,
            "mixed_precision": options.half_precision,
            **described(self._network),
            "warnings": warnings,
            **self._profile,
        }

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except keras_tuner.errors.FatalError as error:
            raise FatalSearchError(f"{type(error).__name__}: {error}") from error
        except VERDICTS:
            raise
        except Exception as error:
            options = self._options
            if is_out_of_memory(error):
                self._options = options.smaller()
                return
            plainer, has_stepped = options.plainer(), self._progress and self._progress.has_stepped
            # XLA compiles again for each new shape, such as a last batch's, so it can fail at any step.
            if plainer is None or (has_stepped and not (options.xla or options.half_precision)):
                raise
            how = "eagerly, which is slow" if plainer.eager else "without XLA, half precision or several steps a call"
            self._fallback = f"The model runs {how}, since it failed otherwise with {type(error).__name__}."
            self._options = plainer

    def _run_own_fit(self, loop: Epochs) -> None:
        run = OwnFitRun(self.setup, self._network, self._options, loop, self._profile)
        self._progress = run.progress
        run.train()

    def _run_fit(self, loop: Epochs) -> None:
        setup, options, watch = self.setup, self._options, self.setup.watch
        is_traced = self._fitter is not None
        self._fitter = fitter = self._fitter or Fitter(self._network, setup, options)
        samples, timings = len(setup.feed.split.train), []

        def after_steps(done: int, seconds: float, logs: dict[str, Any]) -> None:
            timings.append(seconds)
            if "loss" in logs:
                seen = min(done * options.batch_size, samples)
                loop.check_loss(float(logs["loss"]) * seen, seen, options.batch_size)
            loop.on_steps(done, fitter.steps, options.batch_size / seconds)

        def end(metrics: dict[str, float]) -> None:
            watch.move(fitter.take_input_wait(), "compute", "input_wait")
            validation = validate(setup, fitter.predictor, loop, options.micro_batch_size)
            self._profile["inference_ms"] = validation.inference_ms
            with watch("checkpoints"):
                self._state = fitter.state() | options.arrays()
            if len(timings) > 1:
                options.remember_step(setup, min(timings))
            setup.traces.add(self._key, fitter, sum(array.nbytes for array in self._state.values()))
            loop.end_epoch(metrics | validation.metrics)

        progress = Progress(loop, watch, lambda: fitter.begin_epoch(loop.epoch, loop.rate_scale), after_steps, end)
        self._progress = progress
        progress.is_traced = is_traced or fitter.trace()
        if self._state is None:
            loop.first_loss = fitter.first_loss()
        else:
            with watch("checkpoints"):
                fitter.restore(self._state, steps_taken=loop.epoch * fitter.steps)
            if loop.epoch == setup.assignment.inherited_epochs:
                fitter.take_own_rate()
        arguments: dict[str, Any] = {
            "initial_epoch": loop.epoch,
            "epochs": setup.recipe.epochs,
            "shuffle": False,
            "verbose": 0,
        }
        trial = setup.workspace.cache, setup.assignment.trial_id, fitter.network
        run_trial(*trial, None, fitter.batches, callbacks=[progress], **arguments)

"""Trains by `model.fit`, and falls back on smaller micro-batches or plainer options when that fails."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import keras_tuner
from keras.callbacks import Callback, LambdaCallback

from cnntune.worker.contract import Arrays, FatalSearchError
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.engines.base import VERDICTS, AttemptEnded, Engine, EpochControl, TrialSetup, described
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.engines.keras.fitter import Fitter
from cnntune.worker.training.engines.keras.options import FitOptions
from cnntune.worker.training.engines.keras.own_fit import OwnFitRun
from cnntune.worker.training.engines.keras.step_reporter import StepReporter
from cnntune.worker.training.engines.keras.tuner import TrialHyperModel, run_trial
from cnntune.worker.training.engines.validation import validate
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.loader import load

_CALLBACKS = "training.callbacks"

log = logging.getLogger(__name__)


class KerasEngine(Engine):
    name = "keras"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._key = (self.name, *setup.trial_key, setup.assignment.memory_kills)
        self._fitter: Fitter | None = setup.traces.get(self._key) if setup.checkpoint is not None else None
        self._state = setup.checkpoint
        """After the last finished epoch, which a fallback goes back to."""
        self._progress: StepReporter | None = None
        self._profile: dict[str, Any] = {}
        self._fallback = ""
        self._ending: AttemptEnded | None = None

    @cached_property
    def _network(self) -> Network:
        """Built when KerasTuner asks for it, unless a resumed trial still has it, or choosing the engine needed it."""
        return self._fitter.network if self._fitter else self.setup.network

    @cached_property
    def _options(self) -> FitOptions:
        return self._fitter.options if self._fitter else FitOptions.choose(self.setup, self._network)

    @property
    def epochs(self) -> int | None:
        is_unknown = self.setup.assignment.plan.source.is_code and "_network" not in vars(self)
        return None if is_unknown or self._has_own_fit else self.setup.recipe.epochs

    @property
    def _has_own_fit(self) -> bool:
        return self.setup.assignment.plan.source.is_code and self._network.own_fit is not None

    def run(self, loop: EpochControl) -> None:
        setup = self.setup
        hypermodel = TrialHyperModel(lambda: self._network.model, partial(self._fit, loop))
        with setup.watch("tracing"):
            result = run_trial(setup.workspace.cache, setup.assignment, hypermodel, self._users_callbacks())
        log.info("KerasTuner's trial reports %s.", result)
        if self._ending:
            raise self._ending

    def _fit(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        """The objective at the best epoch so far. An attempt that ends before it has one reports nothing."""
        try:
            metrics = self._fit_somehow(loop, callbacks)
            if not loop.epoch:
                loop.end_epoch(metrics)
        except AttemptEnded as ending:
            if loop.best_score is None:
                raise
            self._ending = ending
        assert loop.best_score is not None
        return {self.setup.assignment.plan.objective: loop.best_score}

    def _fit_somehow(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        while True:
            self._progress = None
            with self._falling_back():
                return self._run_own_fit(loop, callbacks) if self._has_own_fit else self._run_fit(loop, callbacks)
            self._fitter = None
            gc.collect()
            self._network = self.setup.build()

    def _users_callbacks(self) -> list[Any]:
        if (reference := self.setup.recipe.callbacks) is None:
            return []
        make = load(self.setup.workspace, reference, _CALLBACKS)
        callbacks = make() if callable(make) else None
        if not isinstance(callbacks, list | tuple) or not all(isinstance(each, Callback) for each in callbacks):
            raise FatalSearchError(
                f"{_CALLBACKS}: {reference} must be a function that gives a list of Keras callbacks."
            )
        return list(callbacks)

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
            log_fallback(f"some of {options}", error)

    def _run_own_fit(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        run = OwnFitRun(self.setup, self._network, self._options, loop, self._profile)
        self._progress = run.progress
        return run.train(callbacks)

    def _run_fit(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        setup, options, watch = self.setup, self._options, self.setup.watch
        is_traced = self._fitter is not None
        self._fitter = fitter = self._fitter or Fitter(self._network, setup, options)
        samples, timings = setup.feed.epoch_samples, []

        def after_steps(done: int, seconds: float, logs: dict[str, Any]) -> None:
            timings.append(seconds)
            if "loss" in logs:
                seen = min(done * options.batch_size, samples)
                loop.check_loss(float(logs["loss"]) * seen, seen, options.batch_size)
            loop.on_steps(done, fitter.steps, options.batch_size / seconds)

        def add_validation(_: int, logs: dict[str, Any]) -> None:
            watch.switch("compute")
            watch.move(fitter.take_input_wait(), "compute", "input_wait")
            validation = validate(setup, fitter.predictor, loop, options.micro_batch_size)
            self._profile["inference_ms"] = validation.inference_ms
            logs.update(validation.metrics)

        def end(metrics: dict[str, float]) -> None:
            with watch("checkpoints"):
                self._state = fitter.state() | options.arrays()
            if len(timings) > 1:
                options.remember_step(setup, min(timings))
            setup.traces.add(self._key, fitter, sum(array.nbytes for array in self._state.values()))
            loop.end_epoch(metrics)

        progress = StepReporter(loop, watch, lambda: fitter.begin_epoch(loop.epoch, loop.rate_scale), after_steps, end)
        self._progress = progress
        progress.is_traced = is_traced or fitter.trace()
        if self._state is None:
            loop.first_loss = fitter.first_loss()
        else:
            with watch("checkpoints"):
                fitter.restore(self._state, steps_taken=loop.epoch * fitter.steps)
            if loop.epoch == setup.assignment.inherited_epochs:
                fitter.take_own_rate()
        # The user's callbacks see the validation scores, and what they change is in the epoch's checkpoint.
        in_turn = [LambdaCallback(on_epoch_end=add_validation), *callbacks, progress]
        epochs = {"initial_epoch": loop.epoch, "epochs": setup.recipe.epochs}
        fitter.network.model.fit(fitter.batches, **epochs, shuffle=False, verbose=0, callbacks=in_turn)
        return {}

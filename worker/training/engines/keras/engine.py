"""Trains by `model.fit`, and falls back on smaller micro-batches or plainer options when that fails."""

import gc
import logging
from functools import cached_property, partial
from typing import Any

import keras_tuner
from keras.callbacks import Callback, LambdaCallback

from cnntune.worker.contract import Arrays, FatalSearchError
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.engines.base import (
    FINAL_ERRORS,
    AttemptEnded,
    Engine,
    EpochControl,
    TrialSetup,
    network_profile,
)
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.engines.keras.fitter import Fitter
from cnntune.worker.training.engines.keras.options import FitOptions
from cnntune.worker.training.engines.keras.own_fit import OwnFitRun
from cnntune.worker.training.engines.keras.slow_cases import avoiding_slow_cases
from cnntune.worker.training.engines.keras.step_reporter import StepReporter
from cnntune.worker.training.engines.keras.tuner import TrialHyperModel, run_trial
from cnntune.worker.training.engines.validation import validate
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.loader import load

_CALLBACKS = "training.callbacks"

log = logging.getLogger(__name__)


class KerasEngine(Engine):
    """The engine that takes any model. KerasTuner's `run_trial` builds the network, and then calls `_fit`."""

    name = "keras"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._key = (self.name, *setup.trial_key, setup.assignment.memory_kills)
        self._fitter: Fitter | None = None
        if setup.checkpoint is not None:
            self._fitter = setup.traces.get(self._key)
        self._state = setup.checkpoint
        """The state after the last finished epoch, which a fall-back starts from."""
        self._progress: StepReporter | None = None
        self._profile: dict[str, Any] = {}
        self._fallback_warning = ""
        self._ending: AttemptEnded | None = None
        """Held back until KerasTuner's trial has reported its score."""

    @cached_property
    def _network(self) -> Network:
        """Built when KerasTuner asks for it, unless a resumed trial still has it, or choosing the engine needed it."""
        if self._fitter:
            return self._fitter.network
        return self.setup.network

    @cached_property
    def _options(self) -> FitOptions:
        if self._fitter:
            return self._fitter.options
        return FitOptions.choose(self.setup, self._network)

    @property
    def epochs(self) -> int | None:
        # A hypermodel's own `fit` chooses its epochs. Whether there is one shows only once the network is built.
        is_built = "_network" in vars(self)
        if self.setup.assignment.plan.source.is_code and (not is_built or self._has_own_fit):
            return None
        return self.setup.recipe.epochs

    @property
    def _has_own_fit(self) -> bool:
        return self.setup.assignment.plan.source.is_code and self._network.own_fit is not None

    def run(self, loop: EpochControl) -> None:
        setup = self.setup
        hypermodel = TrialHyperModel(lambda: self._network.model, partial(self._fit, loop))
        with setup.watch("tracing"), avoiding_slow_cases(setup.feed.device):
            result = run_trial(setup.workspace.cache, setup.assignment, hypermodel, self._users_callbacks())
        log.info("KerasTuner's trial reports %s.", result)
        if self._ending:
            raise self._ending

    def _fit(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        """Trains, and gives KerasTuner the objective at the best epoch. With no epoch, AttemptEnded passes through."""
        try:
            metrics = self._fit_with_fallbacks(loop, callbacks)
            # A user's `fit` that reported no epochs counts as one.
            if not loop.epoch:
                loop.end_epoch(metrics)
        except AttemptEnded as ending:
            if loop.best_score is None:
                raise
            self._ending = ending
        assert loop.best_score is not None
        return {self.setup.assignment.plan.objective: loop.best_score}

    def _fit_with_fallbacks(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        while True:
            self._progress = None
            try:
                if self._has_own_fit:
                    return self._run_own_fit(loop, callbacks)
                self._run_fit(loop, callbacks)
                return {}
            except keras_tuner.errors.FatalError as error:
                raise FatalSearchError(f"{type(error).__name__}: {error}") from error
            except FINAL_ERRORS:
                raise
            except Exception as error:
                if is_out_of_memory(error):
                    self._options = self._options.smaller()
                elif not self._take_plainer_options(error):
                    raise
            # The failed run has compiled and changed its model, so the next one gets a new model.
            self._fitter = None
            gc.collect()
            self._network = self.setup.build()

    def _take_plainer_options(self, error: Exception) -> bool:
        """Turns speed-ups off after an error. False if none of them can have caused it."""
        options = self._options
        plainer = options.plainer()
        if plainer is None:
            return False
        # A plain graph that has taken a step works. XLA compiles again for each new shape, such as a last batch's, so
        # it can fail at any step.
        has_stepped = self._progress is not None and self._progress.has_stepped
        if has_stepped and not (options.xla or options.half_precision):
            return False
        how = "without XLA, half precision or several steps a call"
        if plainer.eager:
            how = "eagerly, which is slow"
        self._fallback_warning = f"The model runs {how}, since it failed otherwise with {type(error).__name__}."
        self._options = plainer
        log_fallback(f"some of {options}", error)
        return True

    def _users_callbacks(self) -> list[Any]:
        reference = self.setup.recipe.callbacks
        if reference is None:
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
        warnings = self._network.warnings
        if self._fallback_warning:
            warnings = (*warnings, self._fallback_warning)
        return {
            "batch_size": options.batch_size,
            "micro_batch_size": options.micro_batch_size,
            "steps_per_execution": options.steps_per_execution,
            "mixed_precision": options.half_precision,
            **network_profile(self._network),
            "warnings": warnings,
            **self._profile,
        }

    def _run_own_fit(self, loop: EpochControl, callbacks: list[Any]) -> dict[str, float]:
        run = OwnFitRun(self.setup, self._network, self._options, loop, self._profile)
        self._progress = run.progress
        return run.train(callbacks)

    def _run_fit(self, loop: EpochControl, callbacks: list[Any]) -> None:
        setup, options = self.setup, self._options
        watch = setup.watch
        is_traced = self._fitter is not None
        if self._fitter is None:
            self._fitter = Fitter(self._network, setup, options)
        fitter = self._fitter
        step_seconds: list[float] = []

        def begin_epoch() -> None:
            fitter.begin_epoch(loop.epoch, loop.rate_scale)

        def after_steps(done: int, seconds: float, logs: dict[str, Any]) -> None:
            step_seconds.append(seconds)
            if "loss" in logs:
                seen = min(done * options.batch_size, setup.feed.epoch_samples)
                loop.check_loss(float(logs["loss"]) * seen, seen, options.batch_size)
            loop.on_steps(done, fitter.steps, options.batch_size / seconds)

        def add_validation(_: int, logs: dict[str, Any]) -> None:
            watch.switch("compute")
            watch.move(fitter.take_input_wait(), "compute", "input_wait")
            validation = validate(setup, fitter.predictor, loop, options.micro_batch_size)
            self._profile["inference_ms"] = validation.inference_ms
            logs.update(validation.metrics)

        def end_epoch(metrics: dict[str, float]) -> None:
            with watch("checkpoints"):
                self._state = fitter.state() | options.arrays()
            # The first call may include tracing, so it is no timing on its own.
            if len(step_seconds) > 1:
                options.remember_step(setup, min(step_seconds))
            # A fitter keeps its feed, and so a searched spectrogram's samples, on the host and on any GPU.
            held_bytes = sum(array.nbytes for array in self._state.values()) + setup.feed.made_bytes
            setup.traces.add(self._key, fitter, held_bytes)
            loop.end_epoch(metrics)

        self._progress = progress = StepReporter(loop, watch, begin_epoch, after_steps, end_epoch)
        progress.is_traced = is_traced or fitter.trace()
        self._start_or_resume(fitter, loop)
        fitter.network.model.fit(
            fitter.batches,
            initial_epoch=loop.epoch,
            epochs=setup.recipe.epochs,
            shuffle=False,
            verbose=0,
            # In this order, the user's callbacks see the validation scores, and what they change is in the checkpoint.
            callbacks=[LambdaCallback(on_epoch_end=add_validation), *callbacks, progress],
        )

    def _start_or_resume(self, fitter: Fitter, loop: EpochControl) -> None:
        if self._state is None:
            loop.first_loss = fitter.first_loss()
            return
        with self.setup.watch("checkpoints"):
            fitter.restore(self._state, steps_taken=loop.epoch * fitter.steps)
        if loop.epoch == self.setup.assignment.inherited_epochs:
            fitter.reset_learning_rates()

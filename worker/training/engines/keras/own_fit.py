"""Runs a hypermodel's own `fit`. Its state cannot be known, so a resumed trial repeats its earlier epochs."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.contract import OutOfMemoryError
from cnntune.worker.training.device import memory_for_training
from cnntune.worker.training.engines.base import EpochControl, TrialSetup
from cnntune.worker.training.engines.fast.updates import make_optimizer
from cnntune.worker.training.engines.keras.fitter import apply_options, refuse_to_split
from cnntune.worker.training.engines.keras.options import FitOptions
from cnntune.worker.training.engines.keras.step_reporter import StepReporter
from cnntune.worker.training.engines.keras.steps import SplitStep
from cnntune.worker.training.engines.predictor import Predictor
from cnntune.worker.training.engines.validation import validate
from cnntune.worker.training.lone_samples import pair_lone_samples
from cnntune.worker.training.sources.compilation import scalars
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.overriding import overridden
from cnntune.worker.training.sources.user_code.own_fit import Pair
from cnntune.worker.training.sources.weights import seeded

_CHUNK = 1024
"""Samples are turned into arrays this many at a time, with a sign of life after each."""
_COPIES = 3
"""Memory holds the samples this often: the arrays that `fit` is given, what it makes of them, and Keras' tensors."""


class OwnFitRun:
    """One call of a hypermodel's `fit`, with the `model.fit` inside it made to report to the epoch loop."""

    def __init__(
        self, setup: TrialSetup, network: Network, options: FitOptions, loop: EpochControl, profile: dict[str, Any]
    ) -> None:
        """The run adds to `profile` the batch sizes and the inference time that it finds."""
        assert network.own_fit is not None
        self._setup = setup
        self._network = network
        self._own_fit = network.own_fit
        self._options = options
        self._loop = loop
        self._profile = profile
        self._objective = setup.assignment.plan.objective
        self._predictor: Predictor | None = None
        if network.takes_samples:
            self._predictor = Predictor(network, setup.feed.device, own_loss=False, own_metrics=False)
        self._epochs_to_repeat = loop.epoch
        self._last_logs: dict[str, float] = {}
        self._batch_size = options.batch_size
        self.progress = StepReporter(loop, setup.watch, lambda: None, self._after_steps, self._end_epoch)

    def train(self, callbacks: list[Any]) -> dict[str, float]:
        """Runs the user's `fit`. If none of its epochs had the objective, returns the metrics of the whole run."""
        setup = self._setup
        model = self._network.model
        split = setup.feed.split
        with setup.watch("input_wait"):
            self._check_memory()
            data = self._arrays(split.train), self._arrays(split.validation)
        # The user's code chooses the batch size, nearly always an even one, so only an odd count leaves a lone sample.
        if setup.feed.device.onednn and (len(split.train) % 2 or len(split.validation) % 2):
            pair_lone_samples(model)
        arguments: dict[str, Any] = {
            "epochs": setup.recipe.epochs,
            "batch_size": self._options.batch_size,
            "callbacks": [*callbacks, self.progress],
        }
        with seeded(setup.assignment.seed), overridden(model, "fit", self._watched(model.fit)), setup.watch("compute"):
            # Keras shuffles arrays by TensorFlow's global seed.
            tf.random.set_seed(setup.assignment.seed % 2**31)
            try:
                result = self._own_fit(self._network.hp, model, *data, **arguments)
            finally:
                tf.random.set_seed(None)
            if self._loop.epoch:
                return {}
            return self._with_validation(self._last_logs) | self._returned_metrics(result)

    def _watched(self, fit: Callable[..., Any]) -> Callable[..., Any]:
        """`model.fit`, with what the spec says wherever the user's call says nothing."""
        setup = self._setup

        def watched(x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
            if hasattr(x, "shape"):
                batch_size = self._batch_size = batch_size or self._options.batch_size
                self._profile |= {"batch_size": batch_size}
            if not self._options.is_split:
                self._profile |= {"micro_batch_size": self._batch_size}
            if setup.recipe.class_weights != "none" and kwargs.get("sample_weight") is None:
                weights = setup.feed.class_weights(setup.recipe)
                kwargs["class_weight"] = kwargs.get("class_weight") or dict(enumerate(weights.tolist()))
            # The reporter goes last, so that it sees what the user's callbacks add to the logs.
            users_callbacks = [each for each in kwargs.get("callbacks") or () if each is not self.progress]
            kwargs["callbacks"] = [*users_callbacks, self.progress]
            # `args` are `epochs`, `verbose` and so on. A `verbose` that is given by position cannot be overridden.
            if len(args) < 2:
                kwargs["verbose"] = 0
            self._prepare(self._network.model)
            return fit(x, y, batch_size, *args, **kwargs)

        return watched

    def _prepare(self, model: keras.Model) -> None:
        """Applies the options just before `model.fit` runs, since the user's `fit` may have compiled the model anew."""
        options = self._options
        if not model.compiled:
            model.compile(make_optimizer(self._setup.recipe.optimizer), self._default_loss())
        user_wants_eager = model.run_eagerly
        apply_options(model, options)
        model.run_eagerly = model.run_eagerly or user_wants_eager
        if "train_step" in self._network.compilation.overridden:
            refuse_to_split(options)
        elif options.is_split:
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            model.train_step = SplitStep(self._network, options.micro_batch_size, soft=False, merit=False)

    def _default_loss(self) -> keras.losses.Loss:
        readout = self._network.readout
        from_logits = not readout.probabilities
        if self._own_fit.form == "numbers":
            return keras.losses.SparseCategoricalCrossentropy(from_logits)
        return readout.task.keras_loss(from_logits=from_logits, single_unit=readout.single_unit)

    def _after_steps(self, done: int, seconds: float, logs: dict[str, Any]) -> None:
        # The scale of the user's loss is unknown, so only one that is not finite counts as diverged.
        loss = float(logs.get("loss", 0.0))
        if not math.isfinite(loss):
            self._loop.check_loss(loss, samples=1, batch_size=1)
        self._loop.show_life(done, self.progress.epoch_steps or done, self._batch_size / seconds)

    def _end_epoch(self, logs: dict[str, float]) -> None:
        self._last_logs = logs
        if self._objective not in logs and not self._can_measure_objective():
            self._loop.show_life()
        elif self._epochs_to_repeat:
            self._epochs_to_repeat -= 1
            self._loop.discount_time()
        else:
            self._loop.end_epoch(self._with_validation(logs))

    def _can_measure_objective(self) -> bool:
        """Whether the objective is one of the task's validation metrics, which `_with_validation` adds."""
        if self._predictor is None or not self._objective.startswith("val_"):
            return False
        return self._objective.removeprefix("val_") in self._network.task.metrics

    def _with_validation(self, logs: dict[str, float]) -> dict[str, float]:
        """Adds the task's validation metrics. Where the logs have one too, they win, except for the merit."""
        if self._predictor is None:
            return logs
        validation = validate(self._setup, self._predictor, self._loop, self._batch_size)
        self._profile["inference_ms"] = validation.inference_ms
        merit = f"val_{self._network.task.merit}"
        return validation.metrics | logs | {merit: validation.metrics[merit]}

    def _returned_metrics(self, result: Any) -> dict[str, float]:
        """What `fit` returned, as KerasTuner reads it: a number is the objective, and a dictionary holds metrics."""
        if isinstance(result, dict):
            return scalars(result)
        if isinstance(result, Real) or getattr(result, "shape", None) == ():
            return {self._objective: float(result)}
        return {}

    def _check_memory(self) -> None:
        feed = self._setup.feed
        samples = len(feed.split.train) + len(feed.split.validation)
        size = samples * math.prod(feed.info.shape) * tf.float32.size
        if _COPIES * size > memory_for_training():
            raise OutOfMemoryError(
                f"The hypermodel's own `fit` takes the samples as arrays, and their {size / 2**30:.1f} GB do not fit "
                "in memory. Remove `fit` to have them streamed, or lower `dataset.image_size`."
            )

    def _arrays(self, rows: Any) -> Pair:
        """These samples and their labels, in the form that the user's `fit` takes."""
        feed = self._setup.feed
        chunks = []
        for start in range(0, len(rows), _CHUNK):
            x = tf.cast(feed.data.gather(rows[start : start + _CHUNK]), tf.float32)
            for layer in self._own_fit.front:
                x = layer(x)
            chunks.append(np.asarray(x))
            self._loop.show_life()
        y = self._network.compilation.encode(feed.task.targets(feed.labels(rows)), self._own_fit.form)
        return np.concatenate(chunks), np.asarray(y)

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
_COPIES = 3
"""Of the samples: the arrays that `fit` is given, what it makes of them, and Keras' tensors."""


class OwnFitRun:
    def __init__(
        self, setup: TrialSetup, network: Network, options: FitOptions, loop: EpochControl, profile: dict[str, Any]
    ) -> None:
        """It adds to `profile` what it learns."""
        assert network.own_fit is not None
        self._setup, self._network, self._own_fit = setup, network, network.own_fit
        self._options, self._loop, self._profile = options, loop, profile
        self._objective = setup.assignment.plan.objective
        self._predictor = (
            Predictor(network, setup.feed.device, own_loss=False, own_metrics=False) if network.takes_samples else None
        )
        self._to_repeat = loop.epoch
        self._last: dict[str, float] = {}
        self._batch_size = options.batch_size
        self.progress = StepReporter(loop, setup.watch, lambda: None, self._after_steps, self._end)

    def train(self, callbacks: list[Any]) -> dict[str, float]:
        """The metrics of a `fit` whose epochs do not tell the objective, so that all of it counts as one epoch."""
        setup, model, split = self._setup, self._network.model, self._setup.feed.split
        with setup.watch("input_wait"):
            self._check_memory()
            data = self._arrays(split.train), self._arrays(split.validation)
        # The user's code chooses the batch size, which is nearly always even.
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
            return {} if self._loop.epoch else self._validated(self._last) | self._returned(result)

    def _watched(self, fit: Callable[..., Any]) -> Callable[..., Any]:
        """`model.fit`, with what the spec says wherever the user's call says nothing."""
        setup, model = self._setup, self._network.model

        def watched(x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
            if hasattr(x, "shape"):
                batch_size = self._batch_size = batch_size or self._options.batch_size
                self._profile |= {"batch_size": batch_size}
            if not self._options.is_split:
                self._profile |= {"micro_batch_size": self._batch_size}
            if setup.recipe.class_weights != "none" and kwargs.get("sample_weight") is None:
                weights = setup.feed.class_weights(setup.recipe)
                kwargs["class_weight"] = kwargs.get("class_weight") or dict(enumerate(weights.tolist()))
            # Last, so that it sees what the user's callbacks add to the logs.
            kwargs["callbacks"] = [
                *(each for each in kwargs.get("callbacks") or () if each is not self.progress),
                self.progress,
            ]
            self._prepare(model)
            return fit(x, y, batch_size, *args, **kwargs | ({} if len(args) > 1 else {"verbose": 0}))

        return watched

    def _prepare(self, model: keras.Model) -> None:
        """Only now, since `fit` may have compiled it."""
        options, readout = self._options, self._network.readout
        if not model.compiled:
            loss = readout.task.keras_loss(from_logits=not readout.probabilities, single_unit=readout.single_unit)
            is_sparse = self._own_fit.form == "numbers"
            loss = keras.losses.SparseCategoricalCrossentropy(not readout.probabilities) if is_sparse else loss
            model.compile(make_optimizer(self._setup.recipe.optimizer), loss)
        eager = model.run_eagerly
        apply_options(model, options)
        model.run_eagerly = model.run_eagerly or eager
        if "train_step" in self._network.compilation.overridden:
            refuse_to_split(options)
        elif options.is_split:
            model.optimizer.built or model.optimizer.build(model.trainable_variables)
            model.train_step = SplitStep(self._network, options.micro_batch_size, soft=False, merit=False)

    def _after_steps(self, done: int, seconds: float, logs: dict[str, Any]) -> None:
        if not math.isfinite(loss := float(logs.get("loss", 0.0))):
            self._loop.check_loss(loss, 1, 1)
        self._loop.show_life(done, (self.progress.params or {}).get("steps") or done, self._batch_size / seconds)

    def _end(self, logs: dict[str, float]) -> None:
        self._last, name = logs, self._objective.removeprefix("val_")
        is_ours = self._predictor is not None and name != self._objective and name in self._network.task.metrics
        if self._objective not in logs and not is_ours:
            self._loop.show_life()
        elif self._to_repeat:
            self._to_repeat -= 1
            self._loop.discount_time()
        else:
            self._loop.end_epoch(self._validated(logs))

    def _validated(self, logs: dict[str, float]) -> dict[str, float]:
        if self._predictor is None:
            return logs
        validation = validate(self._setup, self._predictor, self._loop, self._batch_size)
        self._profile["inference_ms"] = validation.inference_ms
        merit = f"val_{self._network.task.merit}"
        return validation.metrics | logs | {merit: validation.metrics[merit]}

    def _returned(self, result: Any) -> dict[str, float]:
        """As KerasTuner reads it: a number is the objective, and a dictionary holds it."""
        if isinstance(result, dict):
            return scalars(result)
        is_number = isinstance(result, Real) or getattr(result, "shape", None) == ()
        return {self._objective: float(result)} if is_number else {}

    def _check_memory(self) -> None:
        feed = self._setup.feed
        size = 4 * (len(feed.split.train) + len(feed.split.validation)) * math.prod(feed.info.shape)
        if _COPIES * size > memory_for_training():
            raise OutOfMemoryError(
                f"The hypermodel's own `fit` takes the samples as arrays, and their {size / 2**30:.1f} GB do not fit "
                "in memory. Remove `fit` to have them streamed, or lower `dataset.image_size`."
            )

    def _arrays(self, rows: Any) -> Pair:
        feed, chunks = self._setup.feed, []
        for start in range(0, len(rows), _CHUNK):
            x = tf.cast(feed.data.gather(rows[start : start + _CHUNK]), tf.float32)
            for layer in self._own_fit.front:
                x = layer(x)
            chunks.append(np.asarray(x))
            self._loop.show_life()
        y = self._network.compilation.encode(feed.task.targets(feed.labels(rows)), self._own_fit.form)
        return np.concatenate(chunks), np.asarray(y)

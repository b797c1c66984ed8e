"""What a user gave to `compile`, and the form in which their loss wants its labels."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.training.sources.readout import Readout
from cnntune.worker.training.sources.structure import is_stock
from cnntune.worker.training.tasks.base import Array

LabelForm = Literal["targets", "numbers", "unit"]
"""How a loss wants a batch's labels.

targets  a row for each sample: one-hot, a 0 or 1 for each tag, or a regression's numbers
numbers  a class number for each sample, as a sparse loss takes
unit     one column, which is 1 for the second of two classes
"""

_TRAINING_METHODS = ("fit", "train_step", "test_step", "compute_loss", "compute_metrics")
"""The methods by which a subclass of `keras.Model` can change how it is trained."""


class Compilation:
    """The loss and metrics that a model was compiled with. A model that was not compiled has neither."""

    def __init__(self, model: keras.Model, readout: Readout) -> None:
        self._model = model
        self._readout = readout
        self._task = readout.task
        self.is_compiled: bool = model.compiled
        self.loss = _loss_of(model)
        self.overridden = [name for name in _TRAINING_METHODS if not is_stock(getattr(model, name))]
        """The training methods that the user has replaced with their own."""
        with warnings.catch_warnings(action="ignore"):
            self.oddity = next(self._oddities(), None)
            """The first reason, in words, why only Keras' own steps can train this model. None if there is none."""
        self.form = self._label_form()

    def encode(self, targets: Any, form: LabelForm | None = None) -> Any:
        """Converts rows of targets to `form`, which by default is the one that the model's loss wants."""
        form = form or self.form
        if form == "numbers":
            return tf.argmax(targets, 1, tf.int32)
        if form == "unit":
            return targets[:, 1:]
        return targets

    def decode(self, y: Any) -> Any:
        """The inverse of `encode`."""
        if self.form == "numbers":
            return self._task.targets(tf.cast(y, tf.int32))
        if self.form == "unit":
            return tf.concat([1 - y, y], 1)
        return y

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of the compiled metrics. The first read builds them, so it must come before any traced loop."""
        if not self.is_compiled:
            return []
        targets, outputs = self._made_up_batch()
        keras.Model.compute_metrics(self._model, None, self.encode(targets), outputs)
        return [name for name in self.take_metrics(finite=False) if name != "loss"]

    @property
    def has_metrics(self) -> bool:
        """Whether the model has metrics besides the one that every trial reports."""
        return any(name != self._task.merit for name in self.metric_names)

    def update_metrics(self, targets: Any, outputs: Any, weights: Any = None) -> None:
        keras.Model.compute_metrics(self._model, None, self.encode(targets), outputs, weights)

    def take_metrics(self, *, finite: bool = True) -> dict[str, float]:
        """Returns the metrics' values and resets them. With `finite`, NaN and infinite values are left out."""
        results = self._model.get_metrics_result()
        self._model.reset_metrics()
        return {
            name: value
            for name, value in scalars(results).items()
            if name != "loss" and (np.isfinite(value) or not finite)
        }

    def measure(self, outputs: Array, labels: Array) -> dict[str, float]:
        """The loss, without the layers' penalties, and the metrics, over a whole split."""
        targets = self._task.targets(labels)
        metrics = {}
        if self.has_metrics:
            self._model.reset_metrics()
            self.update_metrics(targets, tf.constant(outputs))
            metrics = self.take_metrics()
        if self.loss is not None:
            metrics["loss"] = float(np.mean(self.loss(self.encode(targets), tf.constant(outputs))))
        return metrics

    def _oddities(self) -> Iterator[str]:
        yield from (f"its own {name}" for name in self.overridden)
        if not self.is_compiled:
            return
        if not _is_stock_loss(self.loss):
            yield "its own loss"
        try:
            config = self._model.get_compile_config()
        except Exception:
            yield "what it was compiled with"
            return
        yield from (key for key in ("loss_weights", "weighted_metrics", "run_eagerly") if config.get(key))
        yield from (f"its own {key}" for key in ("optimizer", "metrics") if not _is_stock_config(config.get(key)))

    def _label_form(self) -> LabelForm:
        if self._readout.single_unit:
            return "unit"
        if not self._task.rules.is_exclusive or not self.is_compiled:
            return "targets"
        if self.loss is None or self._loss_gap("numbers") > self._loss_gap("targets"):
            return "numbers"
        return "targets"

    def _loss_gap(self, form: LabelForm) -> float:
        """How much higher the loss is for wrong outputs than for right ones, with the labels in this form.

        Seeing whether the loss raises an error is not enough: given the wrong form, many still return a number.
        """
        right = self._loss_on(form, shift=0)
        wrong = self._loss_on(form, shift=1)
        if right is None or wrong is None:
            return -np.inf
        return float(np.nan_to_num(wrong - right))

    def _loss_on(self, form: LabelForm, shift: int) -> float | None:
        """The loss on a made-up batch whose predicted classes are off by `shift`. None if the loss fails."""
        assert self.loss is not None
        targets, outputs = self._made_up_batch()
        try:
            return float(np.mean(self.loss(self.encode(targets, form), tf.roll(outputs, shift, 1))))
        except Exception:
            return None

    def _made_up_batch(self) -> tuple[Any, Any]:
        """One-hot targets, and confident outputs that agree with them."""
        width = self._task.info.outputs
        # With as many samples as outputs, labels of the wrong form could broadcast against the outputs.
        count = 5 if width == 3 else 3
        classes = -np.arange(1, count + 1) % width
        targets = tf.one_hot(classes, width)
        smoothed = 0.9 * targets + 0.1 / width
        return targets, smoothed[:, -self._readout.width :]


class _FunctionLoss(keras.losses.Loss):
    """A loss that the user gave as a plain function."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.function(y_true, y_pred)


def has_schedule(optimizer: keras.Optimizer) -> bool:
    return not isinstance(optimizer.learning_rate, keras.Variable)


def scalars(logs: dict[str, Any]) -> dict[str, float]:
    """Keras' numeric logs as floats. A metric with a value for each class counts as their mean."""
    return {name: float(np.mean(value)) for name, value in logs.items() if np.asarray(value).dtype.kind in "biuf"}


def _loss_of(model: keras.Model) -> keras.losses.Loss | None:
    if not model.compiled:
        return None
    given = keras.tree.flatten(getattr(model, "loss", None))[0]
    if given is None:
        return None
    loss = keras.losses.get(given)
    if isinstance(loss, keras.losses.Loss):
        return loss
    return _FunctionLoss(loss)


def _is_stock_loss(loss: keras.losses.Loss | None) -> bool:
    if isinstance(loss, _FunctionLoss):
        return is_stock(loss.function)
    return is_stock(type(loss))


def _is_stock_config(config: Any) -> bool:
    """Whether a serialised Keras object names only Keras' own classes and functions, at any depth."""
    if isinstance(config, list | tuple):
        return all(map(_is_stock_config, config))
    if not isinstance(config, dict):
        return True
    names_a_class = "class_name" in config and config["class_name"] != "__tuple__"
    if names_a_class and not str(config.get("module")).startswith("keras."):
        return False
    return all(map(_is_stock_config, config.values()))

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
"""As targets are; a class number for each sample; or one column, which is 1 for the second of two classes."""

_STEPS = ("fit", "train_step", "test_step", "compute_loss", "compute_metrics")


class Compilation:
    """For a model that was not compiled, it has no loss and no metrics."""

    def __init__(self, model: keras.Model, readout: Readout) -> None:
        self._model = model
        self._readout = readout
        self._task = readout.task
        self.is_compiled: bool = model.compiled
        self.loss = _loss_of(model)
        self.overridden = [name for name in _STEPS if not is_stock(getattr(model, name))]
        with warnings.catch_warnings(action="ignore"):
            self.oddity = next(self._oddities(), None)
            """What only Keras' own steps do rightly, in words."""
        self.form = self._label_form()

    def encode(self, targets: Any, form: LabelForm | None = None) -> Any:
        form = form or self.form
        return tf.argmax(targets, 1, tf.int32) if form == "numbers" else targets[:, 1:] if form == "unit" else targets

    def decode(self, y: Any) -> Any:
        if self.form == "numbers":
            return self._task.targets(tf.cast(y, tf.int32))
        return tf.concat([1 - y, y], 1) if self.form == "unit" else y

    @cached_property
    def metric_names(self) -> list[str]:
        """Asking builds the metrics, which has to happen outside any traced loop."""
        if not self.is_compiled:
            return []
        targets, outputs = self._answers()
        keras.Model.compute_metrics(self._model, None, self.encode(targets), outputs)
        return [name for name in self.take_metrics(finite=False) if name != "loss"]

    @property
    def has_metrics(self) -> bool:
        """Beyond the one that every trial reports."""
        return any(name != self._task.merit for name in self.metric_names)

    def update_metrics(self, targets: Any, outputs: Any, weights: Any = None) -> None:
        keras.Model.compute_metrics(self._model, None, self.encode(targets), outputs, weights)

    def take_metrics(self, *, finite: bool = True) -> dict[str, float]:
        """What the metrics have seen since the last call."""
        results = self._model.get_metrics_result()
        self._model.reset_metrics()
        return {
            name: value
            for name, value in scalars(results).items()
            if name != "loss" and (np.isfinite(value) or not finite)
        }

    def measure(self, outputs: Array, labels: Array) -> dict[str, float]:
        """The loss, without the layers' penalties, and the metrics, over a whole split."""
        targets, metrics = self._task.targets(labels), {}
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
        if not is_stock(self.loss.function if isinstance(self.loss, _FunctionLoss) else type(self.loss)):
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
        if self._task.rules.activation != "softmax":
            return "targets"
        if self.loss is None:
            return "numbers" if self.is_compiled else "targets"
        return "numbers" if self._reward("numbers") > self._reward("targets") else "targets"

    def _reward(self, form: LabelForm) -> float:
        """For right answers over wrong ones. A loss that is handed the wrong form may well give a number."""
        right, wrong = self._loss_on(form, shift=0), self._loss_on(form, shift=1)
        return -np.inf if right is None or wrong is None else np.nan_to_num(wrong - right)

    def _loss_on(self, form: LabelForm, shift: int) -> float | None:
        assert self.loss is not None
        targets, outputs = self._answers()
        try:
            return float(np.mean(self.loss(self.encode(targets, form), tf.roll(outputs, shift, 1))))
        except Exception:
            return None

    def _answers(self) -> tuple[Any, Any]:
        """Targets, and outputs that agree with them. Their number is no side of either, so that nothing broadcasts."""
        outputs = self._task.info.outputs
        targets = tf.one_hot(-np.arange(1, 6 if outputs == 3 else 4) % outputs, outputs)
        agreeing = 0.9 * targets + 0.1 / outputs
        return targets, agreeing[:, -self._readout.width :]


class _FunctionLoss(keras.losses.Loss):
    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.function(y_true, y_pred)


def has_schedule(optimizer: keras.Optimizer) -> bool:
    return not isinstance(optimizer.learning_rate, keras.Variable)


def scalars(logs: dict[str, Any]) -> dict[str, float]:
    """A metric with a value for each class counts as their mean."""
    return {name: float(np.mean(value)) for name, value in logs.items() if np.asarray(value).dtype.kind in "biuf"}


def _loss_of(model: keras.Model) -> keras.losses.Loss | None:
    given = keras.tree.flatten(getattr(model, "loss", None))[0] if model.compiled else None
    if given is None:
        return None
    loss = keras.losses.get(given)
    return loss if isinstance(loss, keras.losses.Loss) else _FunctionLoss(loss)


def _is_stock_config(config: Any) -> bool:
    if isinstance(config, list | tuple):
        return all(map(_is_stock_config, config))
    if not isinstance(config, dict):
        return True
    is_foreign = "class_name" in config and not str(config.get("module")).startswith("keras.")
    return not (is_foreign and config["class_name"] != "__tuple__") and all(map(_is_stock_config, config.values()))

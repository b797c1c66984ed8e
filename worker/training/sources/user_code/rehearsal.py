"""Runs a user's `fit` on a few samples, to learn its parameters, its epochs, and what it does to the data."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.errors import InputError
from cnntune.worker.training.sources.compilation import Compilation, LabelForm
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.overriding import overridden
from cnntune.worker.training.sources.user_code.own_fit import OwnFit
from cnntune.worker.training.sources.user_code.parameters import FIELD
from cnntune.worker.training.tasks.base import Array

SAMPLES = 7
_GIVEN_TWICE = re.compile(r"multiple values for (?:keyword )?argument '(validation_data|callbacks|epochs)'")


@dataclass
class Observed:
    epochs: int = 0
    training_input: Array | None = None
    validation_input: Array | None = None
    called_fit: bool = False

    @property
    def model_input(self) -> Array | None:
        """Validation shows what is done to every sample, without any augmentation."""
        return self.training_input if self.validation_input is None else self.validation_input


class Rehearsal:
    """It may train and compile the network, which is of no use afterwards."""

    def __init__(self, own_fit: OwnFit, network: Network, epochs: int) -> None:
        self._own_fit = own_fit
        self._network = network
        self._epochs = epochs
        self._forms = self._likely_forms()

    def __call__(self, sample: Array) -> Observed:
        """Settles the form of the labels, and which keywords to withhold, on the way."""
        errors = []
        for form in self._forms:
            try:
                observed = self._run_in(form, sample)
            except InputError:
                raise
            except Exception as error:
                errors.append(error)
            else:
                self._own_fit.form, self._forms = form, [form]
                return observed
        raise errors[0]

    def front(self, sample: Array) -> tuple[keras.Layer, ...] | None:
        """Layers that do to a sample what `fit` does, if that is only to scale and reshape it by fixed amounts."""
        random = np.random.default_rng(0)
        given = [(sample * random.uniform(size=sample.shape) * factor).astype(np.float32) for factor in (1, 0.3)]
        seen = [self(each) for each in given]
        first, second = (each.training_input for each in seen)
        if first is not None and second is not None and np.ptp(first) and np.array_equal(first, second):
            raise InputError(
                "Its `fit` trains on data of its own. Make it use the `x` and `y` that it is given.", FIELD
            )
        made = [each.model_input[0] for each in seen if each.model_input is not None]
        if len(made) < 2:
            return ()
        if made[0].size != sample.size:
            return None
        x, y = np.ravel(given).astype(np.float64), np.ravel(made).astype(np.float64)
        scale, offset = np.polyfit(x, y, 1)
        if np.abs(scale * x + offset - y).max() > 1e-4 * np.ptp(y):
            return None
        layers = [] if np.allclose(x, y) else [keras.layers.Rescaling(float(scale), float(offset), name="fit_scaling")]
        return (*layers, *([] if made[0].shape == sample.shape else [keras.layers.Reshape(made[0].shape)]))

    def _likely_forms(self) -> list[LabelForm]:
        compilation = self._network.compilation
        if self._network.readout.single_unit or self._network.task.rules.activation != "softmax":
            return [compilation.form]
        return ["targets", "numbers"] if compilation.loss and compilation.form == "targets" else ["numbers", "targets"]

    def _run_in(self, form: LabelForm, sample: Array) -> Observed:
        outputs = self._network.task.info.outputs
        labels = np.asarray(self._network.compilation.encode(tf.one_hot(np.arange(SAMPLES) % outputs, outputs), form))
        while True:
            try:
                return self._run((np.repeat(sample[None], SAMPLES, 0), labels))
            except TypeError as error:
                twice = _GIVEN_TWICE.search(str(error))
                if twice is None or twice[1] in self._own_fit.withheld:
                    raise
                self._own_fit.withheld.add(twice[1])

    def _run(self, pair: tuple[Array, Array]) -> Observed:
        observed, model = Observed(), self._network.model

        def count_epoch(*_: Any, **__: Any) -> None:
            observed.epochs += 1

        with ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            stack.enter_context(overridden(model, "fit", self._stand_in(observed)))
            stack.enter_context(overridden(model, "call", _watched(model.call, observed)))
            callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=count_epoch)]
            try:
                self._own_fit(
                    self._network.hp, model, pair, pair, epochs=self._epochs, batch_size=32, callbacks=callbacks
                )
            except Exception:
                # What follows `model.fit` may need a model that was really trained.
                if not observed.called_fit:
                    raise
        return observed

    def _check_labels(self, count: int, labels: Any) -> None:
        """Only now, since `fit` may have compiled the model, or encoded the labels itself."""
        compilation, is_numbers = Compilation(self._network.model, self._network.readout), np.size(labels) == count
        has_choice = compilation.loss is not None and labels is not None and self._network.readout.width > 1
        if has_choice and is_numbers != (compilation.form == "numbers"):
            raise ValueError(f"Its loss cannot take the labels, of shape {np.shape(labels)[1:]}, that it fits.")

    def _stand_in(self, observed: Observed) -> Callable[..., keras.callbacks.History]:
        def fit(x: Any = None, y: Any = None, batch_size: Any = None, epochs: int = 1, *_: Any, **more: Any) -> Any:
            samples, labels = _first_batch(x, y)
            self._check_labels(len(samples), labels)
            observed.epochs += max(epochs - more.get("initial_epoch", 0), 0)
            if not observed.called_fit:
                validation = more.get("validation_data")
                observed.training_input, observed.called_fit = samples, True
                observed.validation_input = None if validation is None else _first_batch(validation, None)[0]
            history = keras.callbacks.History()
            history.history, history.epoch = defaultdict(lambda: [0.0] * epochs), list(range(epochs))
            return history

        return fit


def _watched(call: Callable[..., Any], observed: Observed) -> Callable[..., Any]:
    """For a loop of the user's own."""

    def watched(x: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):
            if observed.training_input is None:
                observed.training_input = np.asarray(x)
            elif not observed.called_fit and not kwargs.get("training"):
                observed.validation_input = np.asarray(x)
        return call(x, *args, **kwargs)

    return watched


def _first_batch(x: Any, y: Any) -> tuple[Array, Any]:
    if isinstance(x, keras.utils.PyDataset):
        x = x[0]
    elif not isinstance(x, tuple | list) and not hasattr(x, "shape"):
        x = next(iter(x))
    return (np.asarray(x[0]), x[1]) if isinstance(x, tuple | list) and len(x) > 1 else (np.asarray(x), y)

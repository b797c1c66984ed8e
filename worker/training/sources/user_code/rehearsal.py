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
from cnntune.worker.training.sources.user_code.parameters import FIELD
from cnntune.worker.training.tasks.base import Array

_SAMPLES = 7
"""How many copies of one sample `fit` is given."""
_BATCH_SIZE = 32
_BRIGHTNESSES = (1, 0.3)
"""`fit` is shown samples at two levels, which exposes scaling that depends on the data, such as by its maximum."""
_LINE_TOLERANCE = 1e-4
"""How far what `fit` makes of a value may lie from a straight line, as a share of the range of what it makes."""
_GIVEN_TWICE = re.compile(r"multiple values for (?:keyword )?argument '(validation_data|callbacks|epochs)'")


@dataclass
class Observed:
    """What one run of the user's `fit` showed: its epochs, and the first batches that reached the model."""

    epochs: int = 0
    training_input: Array | None = None
    validation_input: Array | None = None
    called_fit: bool = False

    @property
    def model_input(self) -> Array | None:
        """The batch that best shows what is done to every sample: the validation one, since it is not augmented."""
        if self.validation_input is not None:
            return self.validation_input
        return self.training_input


class Rehearsal:
    """Runs a network's own `fit` with `model.fit` replaced by a recorder.

    A training loop of the user's own does run, so the network may be trained or compiled anew. Discard it afterwards.
    """

    def __init__(self, network: Network, epochs: int) -> None:
        assert network.own_fit is not None
        self._own_fit = network.own_fit
        self._network = network
        self._epochs = epochs
        self._forms = self._likely_forms()

    def run(self, sample: Array) -> Observed:
        """Runs `fit` on copies of the sample. It also sets the `OwnFit`'s `form` and `withheld` to what works."""
        errors = []
        for form in self._forms:
            try:
                observed = self._run_in(form, sample)
            except InputError:
                raise
            except Exception as error:
                errors.append(error)
            else:
                self._own_fit.form = form
                self._forms = [form]
                return observed
        raise errors[0]

    def front(self, sample: Array) -> tuple[keras.Layer, ...] | None:
        """Layers that do to a sample what `fit` does. None if it does more than scale and reshape by fixed amounts."""
        random = np.random.default_rng(0)
        given = [(sample * random.uniform(size=sample.shape) * factor).astype(np.float32) for factor in _BRIGHTNESSES]
        seen = [self.run(each) for each in given]
        first, second = (each.training_input for each in seen)
        if first is not None and second is not None and np.ptp(first) and np.array_equal(first, second):
            raise InputError(
                "Its `fit` trains on data of its own. Make it use the `x` and `y` that it is given.", FIELD
            )
        made = [each.model_input[0] for each in seen if each.model_input is not None]
        if len(made) < len(given):
            return ()
        if made[0].size != sample.size:
            return None
        x, y = np.ravel(given).astype(np.float64), np.ravel(made).astype(np.float64)
        scale, offset = np.polyfit(x, y, 1)
        if np.abs(scale * x + offset - y).max() > _LINE_TOLERANCE * np.ptp(y):
            return None
        layers = []
        if not np.allclose(x, y):
            layers.append(keras.layers.Rescaling(float(scale), float(offset), name="fit_scaling"))
        if made[0].shape != sample.shape:
            layers.append(keras.layers.Reshape(made[0].shape))
        return tuple(layers)

    def _likely_forms(self) -> list[LabelForm]:
        """The forms of labels to try, the likeliest first."""
        compilation = self._network.compilation
        if self._network.readout.single_unit or not self._network.task.rules.is_exclusive:
            return [compilation.form]
        if compilation.loss and compilation.form == "targets":
            return ["targets", "numbers"]
        return ["numbers", "targets"]

    def _run_in(self, form: LabelForm, sample: Array) -> Observed:
        """Runs `fit` with labels in this form, and again without each keyword that turns out to be given twice."""
        outputs = self._network.task.info.outputs
        targets = tf.one_hot(np.arange(_SAMPLES) % outputs, outputs)
        labels = np.asarray(self._network.compilation.encode(targets, form))
        while True:
            try:
                return self._run_once((np.repeat(sample[None], _SAMPLES, 0), labels))
            except TypeError as error:
                twice = _GIVEN_TWICE.search(str(error))
                if twice is None or twice[1] in self._own_fit.withheld:
                    raise
                self._own_fit.withheld.add(twice[1])

    def _run_once(self, pair: tuple[Array, Array]) -> Observed:
        observed = Observed()
        model = self._network.model

        def count_epoch(*_: Any, **__: Any) -> None:
            observed.epochs += 1

        with ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            stack.enter_context(overridden(model, "fit", self._recording_fit(observed)))
            stack.enter_context(overridden(model, "call", _recording_call(model.call, observed)))
            callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=count_epoch)]
            try:
                self._own_fit(
                    self._network.hp,
                    model,
                    pair,
                    pair,
                    epochs=self._epochs,
                    batch_size=_BATCH_SIZE,
                    callbacks=callbacks,
                )
            except Exception:
                # What follows `model.fit` may need a model that was really trained.
                if not observed.called_fit:
                    raise
        return observed

    def _check_labels(self, count: int, labels: Any) -> None:
        """Raises ValueError if the labels that reach `model.fit` are not in the form that the loss wants.

        That cannot be checked earlier, since `fit` may compile the model, or encode the labels itself.
        """
        compilation = Compilation(self._network.model, self._network.readout)
        are_numbers = np.size(labels) == count
        form_matters = compilation.loss is not None and labels is not None and self._network.readout.width > 1
        if form_matters and are_numbers != (compilation.form == "numbers"):
            raise ValueError(f"Its loss cannot take the labels, of shape {np.shape(labels)[1:]}, that it fits.")

    def _recording_fit(self, observed: Observed) -> Callable[..., keras.callbacks.History]:
        """A replacement for `model.fit` that notes its arguments in `observed`, and trains nothing."""

        def fit(x: Any = None, y: Any = None, batch_size: Any = None, epochs: int = 1, *_: Any, **more: Any) -> Any:
            samples, labels = _first_batch(x, y)
            self._check_labels(len(samples), labels)
            observed.epochs += max(epochs - more.get("initial_epoch", 0), 0)
            if not observed.called_fit:
                observed.called_fit = True
                observed.training_input = samples
                validation = more.get("validation_data")
                observed.validation_input = None if validation is None else _first_batch(validation, None)[0]
            history = keras.callbacks.History()
            history.history = defaultdict(lambda: [0.0] * epochs)
            history.epoch = list(range(epochs))
            return history

        return fit


def _recording_call(call: Callable[..., Any], observed: Observed) -> Callable[..., Any]:
    """Wraps `model.call` to note its inputs in `observed`, for a `fit` that has its own training loop."""

    def watched(x: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):
            if observed.training_input is None:
                observed.training_input = np.asarray(x)
            elif not observed.called_fit and not kwargs.get("training"):
                observed.validation_input = np.asarray(x)
        return call(x, *args, **kwargs)

    return watched


def _first_batch(x: Any, y: Any) -> tuple[Array, Any]:
    """The first samples and labels of data in any form that `model.fit` takes."""
    if isinstance(x, keras.utils.PyDataset):
        x = x[0]
    elif not isinstance(x, tuple | list) and not hasattr(x, "shape"):
        x = next(iter(x))
    if isinstance(x, tuple | list) and len(x) > 1:
        return np.asarray(x[0]), x[1]
    return np.asarray(x), y

"""The user's hypermodel as it is sent to the workers, with what the tuner and the call of `search` add to it."""

import copy
from types import SimpleNamespace
from typing import Any

import keras
import keras_tuner
import numpy as np
import tensorflow as tf

from cnntune.cli.tuning.stand_in.call import DataPlaceholder, SearchCall
from cnntune.cli.tuning.stand_in.data import SavedData


class SentModel(keras_tuner.HyperModel):
    """The user's hypermodel, whose models are compiled again with the tuner's overrides."""

    def __init__(self, own: keras_tuner.HyperModel, compiled_with: dict[str, Any], *, tunes_new_entries: bool) -> None:
        """`compiled_with` is the tuner's `optimizer`, `loss` and `metrics`, where it has them."""
        super().__init__()
        self.own = own
        self._compiled_with = compiled_with
        self._tunes_new_entries = tunes_new_entries

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        hp.tunes_new_entries = self._tunes_new_entries
        self.own.declare_hyperparameters(hp)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        model = self.own.build(hp)
        if self._compiled_with:
            own_arguments = {}
            if model.compiled:
                own_arguments = keras.saving.deserialize_keras_object(model.get_compile_config() or {})
            model.compile(**own_arguments | copy.deepcopy(self._compiled_with))
        return model


class SentModelWithFit(keras_tuner.HyperModel):
    """Calls the user's own `fit`, or their tuner's `run_trial`, with the arguments in the form that `search` got."""

    def __init__(self, model: SentModel, call: SearchCall, data: SavedData, own_tuner: type | None) -> None:
        super().__init__()
        self._model = model
        self._own_tuner = own_tuner
        self._arguments = call.arguments
        self._positional = call.positional
        self._batch_size = data.batch_size
        # It has no rows, and tells the shape and the type of the user's labels.
        self._empty_labels = np.array(data.training("y")[:0])

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        self._model.declare_hyperparameters(hp)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return self._model.build(hp)

    def fit(self, hp: Any, model: keras.Model, x: Any, y: Any, validation_data: Any, callbacks: list[Any]) -> Any:
        sides = {"train": (x, self._as_given(y)), "val": (validation_data[0], self._as_given(validation_data[1]))}
        named = dict(self._arguments)
        for name, value in self._arguments.items():
            if isinstance(value, DataPlaceholder):
                named[name] = self._filled(value, sides[value.side])
        named["callbacks"] = [*copy.deepcopy(named.get("callbacks") or []), *callbacks]
        positional = [named.pop(name) for name in self._positional if name in named]
        if self._own_tuner is None:
            return self._model.own.fit(hp, model, *positional, **named)
        # The subclass's `__init__` would set up a whole search, and its `run_trial` needs only a hypermodel.
        tuner: Any = object.__new__(self._own_tuner)
        tuner.hypermodel = SimpleNamespace(build=lambda _: model, fit=self._model.own.fit)
        return tuner.run_trial(keras_tuner.engine.trial.Trial(hp), *positional, **named)

    def _filled(self, placeholder: DataPlaceholder, pair: tuple[Any, Any]) -> Any:
        if placeholder.part != "batches":
            return {"x": pair[0], "y": pair[1], "pair": pair}[placeholder.part]
        samples = tf.data.Dataset.from_tensor_slices(pair)
        if placeholder.side == "train":
            samples = samples.shuffle(len(pair[0]))
        return samples.batch(self._batch_size)

    def _as_given(self, y: Any) -> Any:
        """The labels as class numbers or one-hot rows, whichever the user gave."""
        shape = self._empty_labels.shape[1:]
        width = y.size // len(y)
        own_width = int(np.prod(shape))
        if width > own_width:
            y = y.argmax(axis=1)
        elif width < own_width:
            y = np.eye(own_width)[y.ravel().astype(int)]
        return y.reshape(-1, *shape).astype(self._empty_labels.dtype)

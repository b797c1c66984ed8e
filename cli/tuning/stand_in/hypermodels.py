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
    def __init__(self, own: keras_tuner.HyperModel, compiled_with: dict[str, Any], *, tunes_new_entries: bool) -> None:
        """`compiled_with` is the tuner's `optimizer`, `loss` and `metrics`, where it has them."""
        super().__init__()
        self.own, self._compiled_with, self._tunes_new_entries = own, compiled_with, tunes_new_entries

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        hp.tunes_new_entries = self._tunes_new_entries
        self.own.declare_hyperparameters(hp)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        model = self.own.build(hp)
        if self._compiled_with:
            own = keras.saving.deserialize_keras_object(model.get_compile_config() or {}) if model.compiled else {}
            model.compile(**own | copy.deepcopy(self._compiled_with))
        return model


class SentModelWithFit(keras_tuner.HyperModel):
    """Calls the user's own `fit`, or their tuner's `run_trial`, with the arguments in the form that `search` got."""

    def __init__(self, model: SentModel, call: SearchCall, data: SavedData, own_tuner: type | None) -> None:
        super().__init__()
        self._model, self._own_tuner = model, own_tuner
        self._arguments, self._positional, self._batch_size = call.arguments, call.positional, data.batch_size
        self._label = np.array(data.training("y")[:0])

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        self._model.declare_hyperparameters(hp)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return self._model.build(hp)

    def fit(self, hp: Any, model: keras.Model, x: Any, y: Any, validation_data: Any, callbacks: list[Any]) -> Any:
        sides = {"train": (x, self._as_given(y)), "val": (validation_data[0], self._as_given(validation_data[1]))}
        named = {
            name: self._filled(value, sides[value.side]) if isinstance(value, DataPlaceholder) else value
            for name, value in self._arguments.items()
        }
        named["callbacks"] = [*copy.deepcopy(named.get("callbacks") or []), *callbacks]
        positional = [named.pop(name) for name in self._positional if name in named]
        if self._own_tuner is None:
            return self._model.own.fit(hp, model, *positional, **named)
        tuner: Any = object.__new__(self._own_tuner)
        tuner.hypermodel = SimpleNamespace(build=lambda _: model, fit=self._model.own.fit)
        return tuner.run_trial(keras_tuner.engine.trial.Trial(hp), *positional, **named)

    def _filled(self, slot: DataPlaceholder, pair: tuple[Any, Any]) -> Any:
        if slot.part != "batches":
            return {"x": pair[0], "y": pair[1], "pair": pair}[slot.part]
        samples = tf.data.Dataset.from_tensor_slices(pair)
        return (samples.shuffle(len(pair[0])) if slot.side == "train" else samples).batch(self._batch_size)

    def _as_given(self, y: Any) -> Any:
        """Class numbers or one-hot rows, whichever the user had."""
        shape = self._label.shape[1:]
        width, own_width = y.size // len(y), int(np.prod(shape))
        if width > own_width:
            y = y.argmax(axis=1)
        elif width < own_width:
            y = np.eye(own_width)[y.ravel().astype(int)]
        return y.reshape(-1, *shape).astype(self._label.dtype)

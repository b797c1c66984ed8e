"""A Keras model as a source built it, with the steps before and after it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import keras
import keras_tuner
import numpy as np
import tensorflow as tf

from cnntune.spec.base import Shape
from cnntune.worker.contract import Arrays
from cnntune.worker.training.sources.compilation import Compilation
from cnntune.worker.training.sources.readout import Readout
from cnntune.worker.training.sources.structure import activation_sizes
from cnntune.worker.training.sources.user_code.own_fit import OwnFit
from cnntune.worker.training.sources.weights import load_weights, undisturbed, weights_of
from cnntune.worker.training.tasks.base import Task


@dataclass
class Network:
    """One trial's model, and all that is needed to feed it and to read its output.

    sample -> `front` -> `model` -> `readout` -> the task's predictions
    """

    model: keras.Model
    """Engines train it unwrapped, so that what it was compiled with, and any methods that it overrides, apply."""
    task: Task
    front: tuple[keras.Layer, ...] = ()
    """Layers without weights that make the model's input from a sample."""
    hp: keras_tuner.HyperParameters = field(default_factory=keras_tuner.HyperParameters)
    own_fit: OwnFit | None = None
    input_scaling: str = ""
    """A sentence for the user on how samples are scaled for the model."""
    warnings: tuple[str, ...] = ()
    decisions: Arrays = field(default_factory=dict)
    """What the source decided in building the model, such as whether to scale its input. Stored with the weights."""
    is_loaded: bool = False
    """Whether the source has already put the trained weights in, so that `load` has nothing to do."""
    scorer: Callable[..., Any] | None = None
    """From a feed, indices and `show_life` to those samples' scores, where there is a quicker way than the model."""

    def __call__(self, x: Any) -> Any:
        """The model's output for inference, on samples or, where `takes_samples` is false, on prepared ones."""
        if self.takes_samples:
            x = self.prepare(x)
        return self.model(x, training=False)

    def look(self, x: Any) -> Any:
        """Calls the network, and leaves the model's state as it was."""
        with undisturbed(self.model):
            return self(x)

    def prepare(self, x: Any) -> Any:
        """Makes the model's input from a batch of samples."""
        x = tf.cast(x, tf.float32)
        for layer in self.front:
            x = layer(x)
        return x

    @property
    def takes_samples(self) -> bool:
        """False where the user's `fit` changes the samples in a way that cannot be put into a model."""
        return self.own_fit is None or self.own_fit.prepared_shape is None

    @property
    def input_shape(self) -> Shape:
        if self.own_fit and self.own_fit.prepared_shape:
            return self.own_fit.prepared_shape
        return self.task.info.shape

    @cached_property
    def whole(self) -> keras.Model:
        """The front and the model as one, which has the same weights in the same order."""
        if not self.front and getattr(self.model, "outputs", None):
            return self.model
        inputs = x = keras.Input(self.input_shape, name="sample")
        if self.takes_samples:
            for layer in self.front:
                x = layer(x)
        return keras.Model(inputs, self.model(x), name="whole")

    @cached_property
    def readout(self) -> Readout:
        samples = tf.constant(np.random.default_rng(0).uniform(size=(2, *self.input_shape)), tf.float32)
        return Readout.of(self.model, self.task, lambda: self.look(samples))

    @cached_property
    def compilation(self) -> Compilation:
        return Compilation(self.model, self.readout)

    @cached_property
    def activation_sizes(self) -> list[int]:
        return activation_sizes(self.model, self.input_shape)

    def weights(self) -> Arrays:
        return weights_of(self.model) | self.decisions

    def load(self, weights: Arrays) -> None:
        if not self.is_loaded:
            load_weights(self.model, weights)

    def serving(self) -> keras.Model:
        """The model to deliver, from samples to the task's predictions."""
        whole = self.whole
        if whole is not self.model:
            return keras.Model(whole.inputs[0], self.readout.predictions(whole.outputs[0]), name="serving")
        is_bare = self.own_fit is None and not whole.compiled
        if is_bare and self.readout.predictions(whole.outputs[0]) is whole.outputs[0]:
            # Its output needs no further layer.
            return whole
        inputs = keras.Input(self.input_shape, name="sample")
        return keras.Model(inputs, self.readout.predictions(whole(inputs)), name="serving")

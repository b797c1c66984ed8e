"""A model as a source built it, with what lies between it and the data set at either end."""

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
    model: keras.Model
    """Never wrapped for training, so that all it was compiled with and all it overrides stay in force."""
    task: Task
    front: tuple[keras.Layer, ...] = ()
    """Layers without weights that make the model's input from a sample."""
    hp: keras_tuner.HyperParameters = field(default_factory=keras_tuner.HyperParameters)
    own_fit: OwnFit | None = None
    input_scaling: str = ""
    warnings: tuple[str, ...] = ()
    decisions: Arrays = field(default_factory=dict)
    """What the source decided in building it. It is stored with the weights, which mean nothing without it."""
    is_loaded: bool = False
    """It was built with its trained weights in it."""
    scorer: Callable[..., Any] | None = None
    """From a feed, indices and `show_life` to those samples' scores, where there is a quicker way than the model."""

    def __call__(self, x: Any) -> Any:
        """The model's output for inference, on samples or, where `takes_samples` is false, on prepared ones."""
        return self.model(self.prepare(x) if self.takes_samples else x, training=False)

    def look(self, x: Any) -> Any:
        """The same, leaving no mark on the model."""
        with undisturbed(self.model):
            return self(x)

    def prepare(self, x: Any) -> Any:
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
        return (self.own_fit and self.own_fit.prepared_shape) or self.task.info.shape

    @cached_property
    def whole(self) -> keras.Model:
        """The front and the model as one, which has the same weights in the same order."""
        if not self.front and getattr(self.model, "outputs", None):
            return self.model
        inputs = x = keras.Input(self.input_shape, name="sample")
        for layer in self.front if self.takes_samples else ():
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
        """From samples to the task's predictions."""
        whole = self.whole
        if whole is not self.model:
            return keras.Model(whole.inputs[0], self.readout.predictions(whole.outputs[0]), name="serving")
        if (
            self.own_fit is None
            and not whole.compiled
            and self.readout.predictions(whole.outputs[0]) is whole.outputs[0]
        ):
            return whole
        inputs = keras.Input(self.input_shape, name="sample")
        return keras.Model(inputs, self.readout.predictions(whole(inputs)), name="serving")

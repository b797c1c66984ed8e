"""Fits a model's last layer again, on the features that the layers below it give as integers.

Much of the rounding's error is the same for all samples, or follows from the features, so a linear layer can undo it.
The aim is the float model's own scores. That needs no labels, and serves every task.

n samples, d features, c outputs
W  d x c  the layer's kernel
X  n x d  the rounded features, standardised
E  n x c  the error in the scores, (exact features - rounded features) W, less its mean
B  d x c  (X'X + penalty)^-1 X'E, the ridge regression of E on X

B, in the features' own units, is added to the kernel, and the mean error to the bias.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from cnntune.worker.training.backbones.solving import Standardiser
from cnntune.worker.training.export.parts import all_layers
from cnntune.worker.training.sources.user_code.overriding import overridden
from cnntune.worker.training.tasks.base import Array

_SHRINKAGE = 0.3
"""The ridge penalty on the correction, in multiples of a feature's variance."""


def output_layer(model: keras.Model, outputs: int) -> keras.layers.Dense | None:
    """The dense layer that gives the model's scores. None unless exactly one can be it: an ensemble has several."""
    dense = [layer for layer in all_layers(model) if type(layer) is keras.layers.Dense and layer.use_bias]
    ends = [layer for layer in dense if layer.units == outputs or (layer.units, outputs) == (1, 2)]
    if len(ends) != 1:
        return None
    return ends[0]


def features_for(layer: keras.layers.Dense, forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function from the input of `forward`, which runs a model, to the input of one of its layers."""

    def features(samples: Any) -> Any:
        seen = []
        call = layer.call

        def recording_call(inputs: Any, **options: Any) -> Any:
            seen.append(inputs)
            return call(inputs, **options)

        with overridden(layer, "call", recording_call):
            forward(samples)
        return keras.ops.reshape(seen[0], (-1, seen[0].shape[-1]))

    return features


def refit(layer: keras.layers.Dense, exact: Array, rounded: Array) -> None:
    """Corrects the layer's weights.

    `exact` and `rounded` are its inputs for the same samples, from the model in floats and from that in integers.
    """
    kernel, bias = layer.get_weights()
    errors = ((exact - rounded) @ kernel).astype(np.float64)
    standardise = Standardiser.fit(rounded, [rounded.shape[1]])
    x = standardise(rounded).astype(np.float64)
    penalty = _SHRINKAGE * len(x)
    centred = errors - errors.mean(0)
    # Both give B. The first solves an n x n system, and the second a d x d one.
    if len(x) < x.shape[1]:
        slopes = x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(len(x)), centred)
    else:
        slopes = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ centred)
    change = slopes / standardise.spread[:, None]
    layer.set_weights([kernel + change, bias + errors.mean(0) - standardise.mean @ change])

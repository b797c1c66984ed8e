"""Fixes a model's first weights, and moves weights in and out."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from cnntune.worker.contract import Arrays
from cnntune.worker.training.internals.keras import reset_global_seed_generator, reset_name_counter


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds Python, NumPy and Keras for a while, so that a model built inside gets the same first weights."""
    reset_global_seed_generator()
    with contained():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


@contextmanager
def contained() -> Iterator[None]:
    """Restores the global seeds and precision afterwards, so that code which sets them does not change later trials."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    policy = keras.config.dtype_policy()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        keras.config.set_dtype_policy(policy)


def forget_metric_names() -> None:
    """Restarts the numbering of metrics' names, so that each build's `AUC()` is called `auc`, and not `auc_1`.

    Layers keep their numbers, or a new one could get the name of one that the user's file made as it was imported.
    """
    kinds = [keras.metrics.Metric]
    while kinds:
        kind = kinds.pop()
        reset_name_counter(kind)
        kinds += kind.__subclasses__()


@contextmanager
def undisturbed(model: keras.Model) -> Iterator[None]:
    """Restores the model's statistics and seeds afterwards, since some layers update them in every call."""
    variables = [variable for variable in model.non_trainable_variables if variable.ndim < 2]
    values = [variable.numpy() for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def weights_of(model: keras.Model) -> Arrays:
    return name_arrays("weight", [weight.numpy() for weight in model.weights])


def load_weights(model: keras.Model, weights: Arrays) -> None:
    model.set_weights(named_arrays("weight", weights))


def load_fitting_weights(model: keras.Model, weights: Arrays) -> None:
    """Loads those of a parent's weights that have the right shape, so an output layer for other classes keeps its own.

    Nothing is loaded from a parent with other layers.
    """
    arrays = named_arrays("weight", weights)
    if len(arrays) != len(model.weights):
        return
    for weight, array in zip(model.weights, arrays, strict=True):
        if weight.shape == array.shape:
            weight.assign(array)


def random_states(model: keras.Model) -> list[Any]:
    """The TensorFlow variables behind its layers' seed generators."""
    weights = set(map(id, model.weights))
    return [variable.value for variable in model.variables if id(variable) not in weights]


def name_arrays(prefix: str, arrays: list[Any]) -> Arrays:
    """Names the arrays `prefix_0`, `prefix_1` and so on."""
    return {f"{prefix}_{index}": np.asarray(array) for index, array in enumerate(arrays)}


def named_arrays(prefix: str, arrays: Arrays) -> list[Any]:
    """The list that `name_arrays` was given, from a dictionary that may hold other arrays too."""
    count = sum(name.rpartition("_")[0] == prefix for name in arrays)
    return [arrays[f"{prefix}_{index}"] for index in range(count)]

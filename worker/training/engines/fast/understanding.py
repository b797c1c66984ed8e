"""Which models `fast` may take: those in which it knows what every part does."""

from collections.abc import Iterator
from typing import Any

import keras
from keras import layers

from cnntune.worker.training.internals.keras import is_in_family, nodes_of
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import inner_layers, is_graph, is_stock

_KNOWN_FAMILIES = ("activations", "convolutional", "merging", "normalization", "pooling", "regularization", "reshaping")
"""Folders of Keras' source. Their layers keep no state but weights and seeds, and make no masks."""
_KNOWN_LAYERS = (
    layers.Dense, layers.Identity, layers.Rescaling, layers.Normalization, layers.Resizing, layers.CenterCrop,
    layers.RandomFlip, layers.RandomRotation, layers.RandomZoom, layers.RandomTranslation, layers.RandomContrast,
    layers.RandomBrightness, layers.RandomCrop,
)  # fmt: skip


def unknown_part(network: Network) -> str | None:
    """The first part that `fast` does not understand, in words that follow "a model with". None if there is none."""
    if network.own_fit is not None:
        return "a `fit` of the hypermodel's own"
    return network.compilation.oddity or next(_unknown_in(network.model, set()), None)


def _unknown_in(model: keras.Model, seen: set[int]) -> Iterator[str]:
    """`seen` collects the ids of the operations that have been called so far, in nested models too."""
    if not is_graph(model):
        yield f"a `call` of its own ({type(model).__name__})"
        return
    if len(model.inputs) != 1 or len(model.outputs) != 1 or model.inputs[0].dtype != "float32":
        yield f"inputs or outputs such as those of {model.name}"
    if model.activity_regularizer is not None:
        yield f"a penalty on the output of {model.name}"
    for node in nodes_of(model):
        operation = node.operation
        if id(operation) in seen:
            yield f"a layer that is called twice ({operation.name})"
        seen.add(id(operation))
        if isinstance(operation, keras.Layer) and (node.arguments.kwargs or len(node.arguments.args) != 1):
            yield f"arguments in the call of {operation.name}"
        if isinstance(operation, keras.Model):
            yield from _unknown_in(operation, seen)
        elif not _is_known(operation):
            yield f"a {type(operation).__name__} layer such as {operation.name}"


def _is_known(operation: Any) -> bool:
    kind = type(operation)
    if not is_stock(kind):
        return False
    if not isinstance(operation, keras.Layer):
        # One of `keras.ops`.
        return True
    return (
        (kind in _KNOWN_LAYERS or any(is_in_family(kind, family) for family in _KNOWN_FAMILIES))
        and operation.dtype_policy.name == "float32"
        and not inner_layers(operation)
        and is_stock(getattr(operation, "activation", keras.activations.linear))
    )

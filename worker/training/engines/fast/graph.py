"""The one place that reads Keras' own record of a model's graph. Lowering needs it, and Keras has no public way."""

from typing import Any

import keras


def nodes_of(model: keras.Model) -> list[Any]:
    """Each call of an operation, in the order in which Keras makes them. For a functional or Sequential model."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    by_depth = graph._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]

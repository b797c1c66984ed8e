"""The private names of Keras."""

from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.naming import to_snake_case


def nodes_of(model: keras.Model) -> list[Any]:
    """Each call of an operation in a functional or Sequential model, in the order in which Keras makes the calls.

    A node has an `operation`, its `arguments` and its `outputs`. The `fast` engine cannot lower a model without them,
    and `model.operations` tells neither the arguments of a call nor that a layer is called twice.
    """
    if isinstance(model, keras.Sequential):
        model = model._functional
    by_depth = model._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]


def is_in_family(layer_class: type, family: str) -> bool:
    """Whether Keras keeps a layer class in the folder `family` of its source, such as "pooling".

    The `fast` engine takes whole families. If a folder were renamed, its layers would train on the `keras` engine.
    """
    return f".{family}." in layer_class.__module__


def excludes_from_weight_decay(optimizer: keras.Optimizer) -> bool:
    """Whether `exclude_from_weight_decay` spared any weights. A fused update would decay them all the same."""
    by_variable = getattr(optimizer, "_exclude_from_weight_decay", None)
    by_name = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    return bool(by_variable or by_name)


def logits_behind(probabilities: Any) -> Any:
    """The input of the softmax or sigmoid that gave `probabilities`, or None. Keras' own losses read it too.

    Logits that are worked out from clipped probabilities give no gradient where a model is sure and wrong.
    """
    return getattr(probabilities, "_keras_logits", None)


def reset_global_seed_generator() -> None:
    """Makes the random operations that have no seed of their own start again from Python's `random`.

    Without it, their draws depend on earlier trials. `keras.utils.set_random_seed` also drops every compiled kernel.
    """
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, None)


def reset_name_counter(kind: type) -> None:
    """Makes the next object of this class get a name without a number: `auc`, and not `auc_1`.

    An objective such as `val_auc` is found by that name. `keras.backend.clear_session` would reset the layers' too.
    """
    counters = global_state.get_global_attribute("object_name_uids") or {}
    counters.pop(to_snake_case(kind.__name__), None)

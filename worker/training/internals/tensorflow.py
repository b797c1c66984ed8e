"""The private names of TensorFlow.

All but `uses_onednn` and `replaced_gradient` are parts of the `fast` engine, whose gain over `fit` is in
docs/benchmarks.md. Their shares of that gain have not been measured one by one.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.framework import op_def_library, ops
from tensorflow.python.util import _pywrap_util_port


def uses_onednn() -> bool:
    """Whether TensorFlow runs oneDNN's kernels on the CPU. `onednn_operation` may be called only if it does.

    TF_ENABLE_ONEDNN_OPTS does not tell: the build may lack oneDNN, and TensorFlow reads the variable only once.
    """
    return bool(_pywrap_util_port.IsMklEnabled())


def onednn_operation(name: str, **arguments: Any) -> list[Any]:
    """Adds one of oneDNN's operations to the graph that is being traced, and returns its outputs.

    TensorFlow keeps these for its own rewriting of graphs, which swaps in max pooling's gradient for most traces only.
    The other traces run several times slower, and give the gradient to every one of equal maxima.
    """
    _, _, operation, _ = op_def_library._apply_op_helper(name, name.lstrip("_"), **arguments)
    operation._set_attr("_kernel", tf.compat.v1.AttrValue(s=b"MklNameChangeOp"))
    return list(operation.outputs)


def off_the_tape() -> AbstractContextManager[None]:
    """Hides operations from every gradient tape. The public `tape.stop_recording` needs the tape at hand."""
    hidden: AbstractContextManager[None] = record.stop_recording()
    return hidden


def with_gradient(output: Any, inputs: list[Any], backward: Callable[[Any], list[Any]]) -> Any:
    """Returns `output`, and tells the tapes that `backward` turns its gradient into those of `inputs`.

    TensorFlow's own gradients allow for shapes that cannot occur in a lowered model, and so take far longer to trace.
    The public `tf.custom_gradient` would add operations to the graph, and register a new gradient, at each call.
    """
    record.record_operation("Lowered", [output], inputs, backward)
    return output


def next_on_this_thread(iterator: Any) -> Any:
    """`next(iterator)` for a graph on the CPU. `next` asks another thread and sleeps, even when the batch is ready."""
    return tf.raw_ops.IteratorGetNextSync(
        iterator=iterator._iterator_resource,
        output_types=[spec.dtype for spec in iterator.element_spec],
        output_shapes=[spec.shape for spec in iterator.element_spec],
    )


@contextmanager
def replaced_gradient(operation: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, every tape calls `replacement(usual, operation, gradient)` for operations of this type.

    That reaches into a user's own layers and steps. The public `gradient_override_map` has no effect on a tape.
    """
    entry = ops._gradient_registry._registry[operation]
    usual = entry["type"]
    entry["type"] = partial(replacement, usual)
    try:
        yield
    finally:
        entry["type"] = usual

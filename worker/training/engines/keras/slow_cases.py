"""Steers the convolutions of any model around oneDNN's slow cases, by the remedies that the `fast` engine uses."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.fast.filter_gradient import Remedy, depthwise_remedy_for, remedy_for
from cnntune.worker.training.internals.tensorflow import replaced_gradient

_CONVOLUTIONS = {
    "Conv2D": (remedy_for, tf.raw_ops.Conv2DBackpropInput),
    "DepthwiseConv2dNative": (depthwise_remedy_for, tf.raw_ops.DepthwiseConv2dNativeBackpropInput),
}
"""By type of operation: what finds its remedy, and what gives its input's gradient. 1-D layers run as these too."""


@contextmanager
def avoiding_slow_cases(device: Device) -> Iterator[None]:
    """Holds for every gradient that is traced or computed inside it. Without oneDNN, it does nothing."""
    with ExitStack() as stack:
        if device.onednn:
            for kind, functions in _CONVOLUTIONS.items():
                stack.enter_context(replaced_gradient(kind, partial(_gradients, *functions)))
        yield


def _gradients(
    find_remedy: Callable[..., Remedy | None],
    input_gradient: Callable[..., Any],
    usual: Callable[..., Any],
    operation: Any,
    gradient: Any,
) -> Any:
    """Those of a convolution's input and of its kernel."""
    if not _is_plain(operation):
        return usual(operation, gradient)
    x, kernel = operation.inputs
    shape = kernel.shape.as_list()
    strides = operation.get_attr("strides")
    remedy = find_remedy(x, shape, strides[1:3])
    if remedy is None:
        return usual(operation, gradient)
    padding = operation.get_attr("padding").decode()
    gradient = tf.convert_to_tensor(gradient)
    to_x = input_gradient(
        input_sizes=tf.shape(x), filter=kernel, out_backprop=gradient, strides=strides, padding=padding
    )
    return [to_x, remedy(x, gradient, shape, strides[1:3], padding)]


def _is_plain(operation: Any) -> bool:
    """Whether it has known sizes, its channels last and in one group, no dilation, and the usual kinds of padding."""
    x, kernel = operation.inputs
    # An eager operation gives None for a setting that was left at its default.
    return bool(
        x.shape.rank == 4
        and x.shape[1:].is_fully_defined()
        and kernel.shape.is_fully_defined()
        and operation.get_attr("data_format") in (b"NHWC", None)
        and x.shape[3] == kernel.shape[2]
        and max(operation.get_attr("dilations") or [1]) == 1
        and operation.get_attr("padding") in (b"SAME", b"VALID")
    )

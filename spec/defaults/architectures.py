"""The templates' layers, as a spec would write them. `width` is the middle choice for the first block's filters.

The sizes here are rules of thumb that trade accuracy against the time for an epoch.
"""

from typing import Any

from cnntune.spec.base import Shape

Layers = list[dict[str, Any]]

_NORMALIZE = {"type": "BatchNormalization", "momentum": 0.9}
_RELU = {"type": "ReLU"}
_MOST_FILTERS = 512
_MOST_DOUBLINGS = 3
"""The filters double with each block, up to so many times."""

_LARGEST_UNSTRIDED_SIDE = 96
"""A larger picture is first shrunk by a strided convolution, since the first block costs the most."""
_SMALLEST_SIDE = 3
"""Blocks halve a picture down to about the size of a kernel."""
_LARGEST_DEEPENED_SIDE = 8
"""Further convolutions are offered only where the picture is so small that they cost little."""

_MOST_CHANNELS_A_FILTER = 16
"""A sequence with more channels than this for each of the first block's filters is first projected onto fewer."""
_LONGEST_UNSTRIDED_SIGNAL, _STEPS_AFTER_STRIDE = 2000, 1000
"""A longer signal, such as a waveform, is first shrunk by a strided convolution to between these two lengths."""
_KERNEL_IN_STRIDES = 8
_MOST_1D_BLOCKS = 8
_LONG_SIGNAL = 128
"""With more steps than this, a block pools by 4 and not by 2."""
_SHORTEST_POOLED_SIGNAL = 5
_STEPS_AT_THE_HEAD = 8
"""No more blocks are added to a signal that has become this short."""


def layers_2d(template: str, shape: Shape, width: int) -> Layers:
    """The layers for pictures and spectrograms. Each block halves the picture until it is a few pixels wide.

    Pooling comes before normalisation, which then has a quarter of the values to work on.
    """
    side = min(shape[:2])
    stride = 1
    while side > _LARGEST_UNSTRIDED_SIDE * stride:
        stride *= 2
    side //= stride
    block_count = max(_floor_log2(side // _SMALLEST_SIDE), 1)
    layers: Layers = []
    for block in range(block_count):
        name = f"filters_{block + 1}"
        kind = "Conv2D"
        if template == "separable" and block > 0:
            kind = "SeparableConv2D"
        convolution = _convolution(kind, _filters(width, block, name), 3)
        if block == 0 and stride > 1:
            convolution |= {"kernel_size": max(stride + 1, 3), "strides": stride}
        layers.append(convolution)
        if side > 1:
            layers.append({"type": "MaxPooling2D"})
        layers += [_NORMALIZE, _RELU]
        side //= 2
        if _SMALLEST_SIDE <= side <= _LARGEST_DEEPENED_SIDE:
            layers.append(_further_convolutions(template, _convolution(kind, {"ref": name}, 3), block))
    return [*layers, *_head("2D")]


def layers_1d(shape: Shape, width: int) -> Layers:
    """The layers for waveforms, signals and sequences. All blocks share one searched kernel size."""
    steps = shape[0]
    layers: Layers = []
    if len(shape) > 1 and shape[1] > _MOST_CHANNELS_A_FILTER * width:
        layers += [_convolution("Conv1D", 4 * width, 1), _NORMALIZE, _RELU]
    if steps > _LONGEST_UNSTRIDED_SIGNAL:
        stride = 2 ** _floor_log2(steps // _STEPS_AFTER_STRIDE)
        layers += [_convolution("Conv1D", width, _KERNEL_IN_STRIDES * stride) | {"strides": stride}, _NORMALIZE, _RELU]
        steps //= stride
    for block in range(_MOST_1D_BLOCKS):
        kernel: dict[str, Any] = {"ref": "kernel"}
        if block == 0:
            kernel = {"values": [3, 5, 9], "name": "kernel"}
        layers.append(_convolution("Conv1D", _filters(width, block, f"filters_{block + 1}"), kernel))
        pool = 4 if steps > _LONG_SIGNAL else 2
        if steps >= _SHORTEST_POOLED_SIGNAL:
            layers.append({"type": "MaxPooling1D", "pool_size": pool})
        layers += [_NORMALIZE, _RELU]
        steps //= pool
        if steps <= _STEPS_AT_THE_HEAD and block > 0:
            break
    return [*layers, *_head("1D")]


def layers_flat(width: int) -> Layers:
    """Dense layers, for features with no order, where a convolution has nothing to share."""
    dense = {"type": "Dense", "units": _filters(4 * width, 0, "units"), "activation": "relu"}
    return [{"repeat": {"min": 1, "max": 3, "name": "depth"}, "layers": [dense]}, _dropout()]


def _floor_log2(number: int) -> int:
    return number.bit_length() - 1


def _convolution(kind: str, filters: Any, kernel: Any) -> dict[str, Any]:
    return {"type": kind, "filters": filters, "kernel_size": kernel, "padding": "same", "use_bias": False}


def _filters(width: int, block: int, name: str) -> dict[str, Any]:
    middle = min(width * 2 ** min(block, _MOST_DOUBLINGS), _MOST_FILTERS)
    return {"values": [middle // 2, middle, middle * 2], "name": name}


def _further_convolutions(template: str, convolution: dict[str, Any], block: int) -> dict[str, Any]:
    layers = [convolution, _NORMALIZE, _RELU]
    if template == "residual":
        layers = [{"residual": [*layers, convolution, _NORMALIZE]}, _RELU]
    return {"repeat": {"min": 0, "max": 2, "name": f"depth_{block + 1}"}, "layers": layers}


def _head(rank: str) -> Layers:
    options = {"flat": [{"type": "Flatten"}], "average": [{"type": f"GlobalAveragePooling{rank}"}]}
    return [{"one_of": options, "name": "head"}, _dropout()]


def _dropout() -> dict[str, Any]:
    return {"type": "Dropout", "rate": {"min": 0, "max": 0.4, "step": 0.1, "name": "dropout"}}

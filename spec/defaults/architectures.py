"""The templates' layers, as a spec would write them. `width` is the middle choice for the first block's filters."""

from typing import Any

from cnntune.spec.base import Shape

Layers = list[dict[str, Any]]

_NORMALIZE = {"type": "BatchNormalization", "momentum": 0.9}
_RELU = {"type": "ReLU"}
_WIDEST = 512


def layers_2d(template: str, shape: Shape, width: int) -> Layers:
    """Each block halves the picture until it is a few pixels wide.

    Pooling comes before normalisation, which then has a quarter of the values to work on.
    """
    side, stride = min(shape[:2]), 1
    while side > 96 * stride:
        stride *= 2
    side //= stride
    layers: Layers = []
    for block in range(max(side // 3, 2).bit_length() - 1):
        name = f"filters_{block + 1}"
        kind = "SeparableConv2D" if template == "separable" and block else "Conv2D"
        first = _convolution(kind, _filters(width, block, name), 3)
        if block == 0 and stride > 1:
            first |= {"kernel_size": max(stride + 1, 3), "strides": stride}
        layers += [first, *([{"type": "MaxPooling2D"}] if side > 1 else []), _NORMALIZE, _RELU]
        side //= 2
        if 3 <= side <= 8:
            layers.append(_deepening(template, _convolution(kind, {"ref": name}, 3), block))
    return [*layers, *_head("2D")]


def layers_1d(shape: Shape, width: int) -> Layers:
    steps, layers = shape[0], []
    if len(shape) > 1 and shape[1] > 16 * width:
        layers += [_convolution("Conv1D", 4 * width, 1), _NORMALIZE, _RELU]
    if steps > 2000:
        stride = 2 ** (steps // 1000).bit_length() // 2
        layers += [_convolution("Conv1D", width, 8 * stride) | {"strides": stride}, _NORMALIZE, _RELU]
        steps //= stride
    for block in range(8):
        pool = 4 if steps > 128 else 2
        kernel = {"values": [3, 5, 9], "name": "kernel"} if block == 0 else {"ref": "kernel"}
        layers.append(_convolution("Conv1D", _filters(width, block, f"filters_{block + 1}"), kernel))
        layers += [*([{"type": "MaxPooling1D", "pool_size": pool}] if steps > 4 else []), _NORMALIZE, _RELU]
        steps //= pool
        if steps <= 8 and block:
            break
    return [*layers, *_head("1D")]


def layers_flat(width: int) -> Layers:
    """For features with no order, where a convolution has nothing to share."""
    dense = {"type": "Dense", "units": _filters(4 * width, 0, "units"), "activation": "relu"}
    return [{"repeat": {"min": 1, "max": 3, "name": "depth"}, "layers": [dense]}, _dropout()]


def _convolution(kind: str, filters: Any, kernel: Any) -> dict[str, Any]:
    return {"type": kind, "filters": filters, "kernel_size": kernel, "padding": "same", "use_bias": False}


def _filters(width: int, block: int, name: str) -> dict[str, Any]:
    middle = min(width * 2 ** min(block, 3), _WIDEST)
    return {"values": [middle // 2, middle, middle * 2], "name": name}


def _deepening(template: str, convolution: dict[str, Any], block: int) -> dict[str, Any]:
    layers = [convolution, _NORMALIZE, _RELU]
    if template == "residual":
        layers = [{"residual": [*layers, convolution, _NORMALIZE]}, _RELU]
    return {"repeat": {"min": 0, "max": 2, "name": f"depth_{block + 1}"}, "layers": layers}


def _head(rank: str) -> Layers:
    options = {"flat": [{"type": "Flatten"}], "average": [{"type": f"GlobalAveragePooling{rank}"}]}
    return [{"one_of": options, "name": "head"}, _dropout()]


def _dropout() -> dict[str, Any]:
    return {"type": "Dropout", "rate": {"min": 0, "max": 0.4, "step": 0.1, "name": "dropout"}}

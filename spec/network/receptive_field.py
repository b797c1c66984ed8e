"""How much of its input a network sees at once: its receptive field.

Along one axis, the field r and the distance j between neighbouring outputs both start at 1. A layer with a window of
width k, a dilation d and a stride s then makes them

r = r + (k - 1) d j        j = j s
"""

from cnntune.spec.network.blueprint import Blueprint, Layer, Residual

_WIDE_ENOUGH = 32
"""A window this wide holds whole shapes, however large the input is."""


def receptive_share(blueprint: Blueprint) -> float:
    """The receptive field at global pooling, as a share of the input's longest side. 1 with no such pooling.

    It is low where global pooling comes after so few layers that they see only texture.
    """
    shape = blueprint.input_shape
    windows: list[Layer] = []
    for layer in _main_path(blueprint.layers):
        if layer.type.startswith("Global"):
            side = max(shape[:-1] or shape)
            return min(_receptive_field(windows, shape.index(side)) / min(side, _WIDE_ENOUGH), 1.0)
        if "Pooling" in layer.type or "kernel_size" in layer.arguments:
            windows.append(layer)
        elif not windows:
            # A layer before the first window may reshape the input.
            shape = layer.output_shape
    return 1.0


def _main_path(layers: tuple[Layer | Residual, ...]) -> list[Layer]:
    """The layers without the shortcuts of residual blocks."""
    path = []
    for layer in layers:
        if isinstance(layer, Residual):
            path += _main_path(layer.body)
        else:
            path.append(layer)
    return path


def _receptive_field(windows: list[Layer], axis: int) -> int:
    field = stride = 1
    for layer in windows:
        if "Pooling" in layer.type:
            width = _along(layer, axis, "pool_size", 2)
            default_stride = width
        else:
            width = _along(layer, axis, "kernel_size", 2)
            default_stride = 1
        field += (width - 1) * _along(layer, axis, "dilation_rate", 1) * stride
        stride *= _along(layer, axis, "strides", default_stride)
    return field


def _along(layer: Layer, axis: int, argument: str, default: int) -> int:
    value = layer.arguments.get(argument) or default
    if isinstance(value, int):
        return value
    return int(value[min(axis, len(value) - 1)])

"""How much of its input a network sees at once."""

from cnntune.spec.network.blueprint import Blueprint, Layer, Residual

_WIDE_ENOUGH = 32
"""A window this wide holds whole shapes, however large the input is."""


def receptive_share(blueprint: Blueprint) -> float:
    """From 0 to 1. It is low where global pooling comes after so few layers that they see only texture."""
    shape = blueprint.input_shape
    windows: list[Layer] = []
    for layer in _main_path(blueprint.layers):
        if layer.type.startswith("Global"):
            side = max(shape[:-1] or shape)
            return min(_reach(windows, shape.index(side)) / min(side, _WIDE_ENOUGH), 1.0)
        if "Pooling" in layer.type or "kernel_size" in layer.arguments:
            windows.append(layer)
        elif not windows:
            shape = layer.output_shape
    return 1.0


def _main_path(layers: tuple[Layer | Residual, ...]) -> list[Layer]:
    return [leaf for layer in layers for leaf in (_main_path(layer.body) if isinstance(layer, Residual) else [layer])]


def _reach(windows: list[Layer], axis: int) -> int:
    reach = stride = 1
    for layer in windows:
        is_pooling = "Pooling" in layer.type
        width = _along(layer, axis, "pool_size" if is_pooling else "kernel_size", 2)
        reach += (width - 1) * _along(layer, axis, "dilation_rate", 1) * stride
        stride *= _along(layer, axis, "strides", width if is_pooling else 1)
    return reach


def _along(layer: Layer, axis: int, argument: str, default: int) -> int:
    value = layer.arguments.get(argument) or default
    return value if isinstance(value, int) else int(value[min(axis, len(value) - 1)])

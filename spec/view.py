"""How much of its input a network sees at once."""

from cnntune.spec.blueprint import Blueprint, Layer, Residual

_WIDE_ENOUGH = 32
"""A window this wide holds whole shapes, however large the input is."""


def field_of_view(blueprint: Blueprint) -> float:
    """From 0 to 1. It is low where global pooling comes after so few layers that they see only texture."""
    lengths = blueprint.input_shape[:-1] or blueprint.input_shape
    axis, side = lengths.index(max(lengths)), max(lengths)
    reach, length = 1.0, side
    for layer in _main_path(blueprint.layers):
        if layer.type.startswith("Global"):
            return min(reach / min(side, _WIDE_ENOUGH), 1.0)
        if len(layer.output_shape) <= axis + 1:
            continue
        window = _along(layer, axis, "pool_size", 2) if "Pooling" in layer.type else _along(layer, axis, "kernel_size")
        reach += (window - 1) * _along(layer, axis, "dilation_rate") * side / length
        length = layer.output_shape[axis]
    return 1.0


def _main_path(layers: tuple[Layer | Residual, ...]) -> list[Layer]:
    return [leaf for layer in layers for leaf in (_main_path(layer.body) if isinstance(layer, Residual) else [layer])]


def _along(layer: Layer, axis: int, argument: str, default: int = 1) -> int:
    value = layer.arguments.get(argument, default)
    return value if isinstance(value, int) else int(value[min(axis, len(value) - 1)])

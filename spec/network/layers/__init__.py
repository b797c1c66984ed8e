"""The Keras layers that a spec can name: their arguments, output shapes, parameter counts and FLOPs."""

from typing import Any

from cnntune.spec.errors import InputError, suggest
from cnntune.spec.network.layers import pointwise, reshaping, windows
from cnntune.spec.network.layers.base import LayerArguments
from cnntune.spec.text.validation import validate

LAYERS: dict[str, type[LayerArguments]] = {
    name: layer
    for module in (windows, pointwise, reshaping)
    for name, layer in vars(module).items()
    if isinstance(layer, type) and layer.__module__ == module.__name__ and not name.startswith("_")
}
"""By Keras' name: every public class of those three modules."""

ALIASES = {
    name.replace(long, short): name
    for long, short in (("MaxPooling", "MaxPool"), ("AveragePooling", "AvgPool"), ("Conv", "Convolution"))
    for name in LAYERS
    if long in name and name.replace(long, short) not in ("DepthwiseConvolution1D", "DepthwiseConvolution2D")
}
"""Keras' own second names, such as `MaxPool2D`, with the name in `LAYERS`. Stored specs hold them as written."""


def parse_layer(layer_type: Any, arguments: dict[str, Any], place: str) -> LayerArguments:
    """Validates one layer's arguments. Raises InputError for an unknown layer, or an invalid argument."""
    name = ALIASES.get(str(layer_type), str(layer_type))
    if name in LAYERS:
        return validate(LAYERS[name], arguments, place)
    if name in ("Input", "InputLayer"):
        mend = "The input layer comes from the data set: remove this one."
    elif name.startswith("Random"):
        mend = "Ask for augmentation under training.augmentation."
    else:
        mend = suggest(name, LAYERS)
    raise InputError(f"Unknown layer {name!r}. {mend}", f"{place}.type")

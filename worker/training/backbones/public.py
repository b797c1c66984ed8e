"""`cnntune.backbone`: a pretrained backbone for a user's own Keras code."""

from collections.abc import Sequence
from typing import Literal

import keras

from cnntune.spec.backbones.block_range import InputAdapter
from cnntune.spec.backbones.catalogue import CATALOGUE, is_for_speech
from cnntune.spec.backbones.sections import ChosenBackbone
from cnntune.spec.errors import InputError
from cnntune.spec.text.validation import validate
from cnntune.worker.training.backbones import finder
from cnntune.worker.training.backbones.layers import Builder
from cnntune.worker.training.backbones.tensors import Tensors


def backbone(
    name: str, input_shape: Sequence[int], *, resolution: int = 224, fine_tune: int | Literal["all"] = 0
) -> keras.Model:
    """A pretrained backbone as a plain Keras model, from pixels of 0 to 255 to one vector of features.

    Args:
        name: A picture backbone of the catalogue, or `NAME.yours` for weights of your own.
        input_shape: The pictures' height, width and 1 or 3 channels.
        resolution: The side of the square that the model scales them to.
        fine_tune: How many of its top blocks are trainable, or "all". Batch normalisation is folded into the kernels,
            so train them at a low rate, such as 1e-5.

    Returns:
        The model, with its pretrained weights. They are downloaded on first use.

    Example:
        >>> def build(hp, input_shape, num_classes):
        ...     base = cnntune.backbone("mobilenet_v3_large", input_shape, resolution=hp.Choice("side", [128, 224]))
        ...     return keras.Sequential([keras.Input(input_shape), base, keras.layers.Dense(num_classes, "softmax")])
    """
    # In a spec a resolution of 0 leaves the backbone out. Here it has to be refused, as -1 is.
    chosen = validate(ChosenBackbone, {"name": name, "resolution": resolution or -1, "fine_tune": fine_tune})
    if is_for_speech(name):
        raise InputError(f"{name} takes sound. Name it in a spec, as `model.backbone`.", "name")
    if len(input_shape) != 3 or input_shape[2] not in (1, 3):
        raise InputError(f"Give height, width and 1 or 3 channels, not {tuple(input_shape)}.", "input_shape")
    builder = Builder(Tensors(finder.find(name)), chosen.architecture)
    inputs = keras.Input(input_shape)
    adapter = InputAdapter.of_pixels(tuple(input_shape), CATALOGUE[chosen.architecture])
    x = builder.block_range(chosen.frozen, builder.adapter(inputs, adapter, chosen.whole.side))
    x = builder.block_range(chosen.tuned, x, trainable=True)
    return keras.Model(inputs, builder.row(x), name=chosen.architecture)

"""Finds the tensors of a model whose channels can be rescaled, and the layers that write and read each.

`equalising.py` explains the rescaling, and carries it out.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import activations, layers

from cnntune.worker.training.export.parts import all_layers
from cnntune.worker.training.sources.structure import is_graph

SWISHES = {activations.silu: 7.0, activations.hard_silu: 3.0}
"""Each swish, and how far below 0 its input must be for it to give 0, or nearly."""
_SCALABLE = (activations.linear, activations.relu)
"""Activations with f(x / s) = f(x) / s."""
_WEIGHTED = (layers.Conv1D, layers.Conv2D, layers.DepthwiseConv2D, layers.Dense)
_CHANNELWISE = (
    layers.ZeroPadding2D,
    layers.GlobalAveragePooling2D,
    layers.AveragePooling2D,
    layers.MaxPooling2D,
    layers.Dropout,
)
"""Layers that treat each channel alone, and so pass its scale on."""


@dataclass(eq=False)
class ChannelGroup:
    """Tensors whose channels must share their scales, such as those that a residual connection adds."""

    writers: list[keras.Layer] = field(default_factory=list)
    readers: list[keras.Layer] = field(default_factory=list)
    is_fixed: bool = False
    """Whether some layer writes or reads the tensors that cannot make up for a scale."""
    normalisation: layers.BatchNormalization | None = None
    """If the tensors are a standardised row of features: the layer that writes them, in place of `writers`."""


def scalable_groups(model: keras.Model) -> list[ChannelGroup]:
    """The groups, in the model and in any model inside it, whose scales can change while its answers stay the same."""
    graphs = [part for part in all_layers(model) if isinstance(part, keras.Model) and is_graph(part)]
    groups = [group for graph in graphs for group in _groups_of(graph)]
    shared = _used_twice(groups)

    def is_scalable(group: ChannelGroup) -> bool:
        members = [*group.writers, *group.readers, group.normalisation]
        return not group.is_fixed and shared.isdisjoint(map(id, members))

    return list(filter(is_scalable, groups))


def _groups_of(graph: keras.Model) -> list[ChannelGroup]:
    by_tensor: dict[int, ChannelGroup] = {}
    tensors = []  # Held, so that no id is used again.

    def group_of(tensor: Any) -> ChannelGroup:
        """A tensor that no visited layer wrote is an input of the graph, and so is fixed."""
        tensors.append(tensor)
        return by_tensor.setdefault(id(tensor), ChannelGroup(is_fixed=True))

    def visit(layer: Any, *args: Any, **kwargs: Any) -> Any:
        output = layer(*args, **kwargs)
        inputs = [group_of(each) for each in keras.tree.flatten((args, kwargs)) if isinstance(each, keras.KerasTensor)]
        tensors.append(output)
        by_tensor[id(output)] = _output_group(layer, inputs, output, by_tensor)
        return output

    # Cloning is Keras' public way to walk a graph in order. It takes a Sequential model only in this form.
    functional = keras.Model(graph.inputs, graph.outputs)
    walked = keras.models.clone_model(functional, clone_function=lambda layer: layer, call_function=visit)
    for output in walked.outputs:
        group_of(output).is_fixed = True
    return list(dict.fromkeys(by_tensor.values()))


def _output_group(
    layer: Any, inputs: list[ChannelGroup], output: Any, by_tensor: dict[int, ChannelGroup]
) -> ChannelGroup:
    """The group of the layer's output. It also notes on the groups of its `inputs` what the layer does with them."""
    kind = type(layer)
    if _is_weighted(layer):
        inputs[0].readers.append(layer)
        is_swish_of_maps = layer.activation in SWISHES and len(output.shape) == 4
        return ChannelGroup([layer], is_fixed=not (layer.activation in _SCALABLE or is_swish_of_maps))
    if kind is layers.BatchNormalization and len(output.shape) == 2:
        inputs[0].readers.append(layer)
        return ChannelGroup(normalisation=layer)
    if kind in _CHANNELWISE and _has_channels_last(layer):
        return inputs[0]
    if kind is layers.Multiply and len(inputs) == 2 and inputs[1].is_fixed:
        # A gate, as in squeeze-and-excitation, passes on the scale of what it multiplies.
        return inputs[0]
    if kind is layers.Add:
        return _merged(inputs, by_tensor)
    for group in inputs:
        group.is_fixed = True
    is_row_of_features = kind is layers.Concatenate and len(output.shape) == 2
    return ChannelGroup([layer], is_fixed=not is_row_of_features)


def _is_weighted(layer: Any) -> bool:
    """Whether the layer is a plain convolution or Dense layer, whose kernel can take up a scale for each channel."""
    is_plain = getattr(layer, "groups", 1) == getattr(layer, "depth_multiplier", 1) == 1
    return type(layer) in _WEIGHTED and is_plain and _has_channels_last(layer)


def _has_channels_last(layer: Any) -> bool:
    return getattr(layer, "data_format", None) != "channels_first"


def _merged(parts: list[ChannelGroup], by_tensor: dict[int, ChannelGroup]) -> ChannelGroup:
    """One group for the terms of a sum. It takes their place in `by_tensor`."""
    writers = list({id(layer): layer for part in parts for layer in part.writers}.values())
    readers = list({id(layer): layer for part in parts for layer in part.readers}.values())
    # A sum that broadcasts, or that holds a row of features, has no scale for each channel.
    is_regular = all(map(_is_weighted, writers)) and len({_width(layer) for layer in writers}) == 1
    is_regular = is_regular and not any(part.normalisation for part in parts)
    whole = ChannelGroup(writers, readers, is_fixed=any(part.is_fixed for part in parts) or not is_regular)
    by_tensor.update({key: whole for key, group in by_tensor.items() if group in parts})
    return whole


def _width(layer: keras.Layer) -> int:
    """How many channels the layer writes."""
    if isinstance(layer, layers.DepthwiseConv2D):
        return int(layer.kernel.shape[-2])
    return int(layer.kernel.shape[-1])


def _used_twice(groups: list[ChannelGroup]) -> set[int]:
    """The ids of layers that are applied in two places, where they would need two sets of weights."""
    writes = Counter(id(layer) for group in groups for layer in group.writers)
    reads = Counter(id(layer) for group in groups for layer in group.readers)
    return {layer_id for uses in (writes, reads) for layer_id, count in uses.items() if count > 1}

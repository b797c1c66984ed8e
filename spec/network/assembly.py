"""Assembles one point's blueprint: the spec's layers, between what the data set dictates at either end."""

import json
from collections import Counter
from functools import lru_cache
from math import prod
from typing import Any

from cnntune.spec.base import Params, Shape
from cnntune.spec.errors import ImpossiblePointError, InputError
from cnntune.spec.language.tree import LayerNode, Node, ResidualNode, chosen_nodes, fill
from cnntune.spec.network.blueprint import Blueprint, Layer, Residual
from cnntune.spec.network.layers import ALIASES, LAYERS, parse_layer
from cnntune.spec.network.layers.base import ImpossibleShapeError, LayerSize, divide_up, format_shape
from cnntune.spec.sections.dataset import DatasetInfo, DatasetSpec, Scaling

Stack = list[Layer | Residual]

_SCALING = ("Rescaling", "Normalization")


def input_scaling(dataset: DatasetSpec, info: DatasetInfo, *, model_scales: bool) -> Scaling | None:
    """The scaling to put before a model, if any. `model_scales` says that the model scales its own input."""
    if dataset.scale == "none":
        return None
    if dataset.scale != "auto":
        return Scaling(scale=dataset.scale)
    if model_scales or info.scaling == Scaling():
        return None
    return info.scaling


class Assembler:
    """Builds the blueprint of one point. It keeps state as it goes, so each is used once."""

    def __init__(self, dataset: DatasetSpec, info: DatasetInfo, params: Params) -> None:
        self._dataset = dataset
        self._info = info
        self._rules = info.rules
        self._params = params
        self._names: Counter[str] = Counter()
        self._is_rank_settled = False
        self._first_node: LayerNode | ResidualNode | None = None
        self._last_place = "model.layers"

    def assemble(self, nodes: list[Node]) -> Blueprint:
        """Raises ImpossiblePointError where a layer cannot take its input."""
        chosen = list(chosen_nodes(nodes, self._params))
        self._first_node = next(iter(chosen), None)
        stack: Stack = []
        scaling = input_scaling(self._dataset, self._info, model_scales=self._scales_own_input(chosen))
        if scaling:
            self._add(stack, self._info.shape, "Rescaling", "input_scaling", scaling.model_dump())
        shape = self._extend(stack, self._info.shape, nodes)
        if not self._ends_in_output_layer(stack, shape):
            if len(shape) > 1:
                shape = self._add(stack, shape, "Flatten", "output_flatten", {})
            arguments: dict[str, Any] = {"units": self._info.outputs}
            if self._rules.activation:
                arguments["activation"] = self._rules.activation
            self._add(stack, shape, "Dense", "output", arguments)
        return Blueprint(self._info.shape, tuple(stack))

    def _scales_own_input(self, chosen: list[LayerNode | ResidualNode]) -> bool:
        """Whether a scaling layer comes before the first convolution, Dense layer or residual block."""
        for node in chosen:
            if isinstance(node, ResidualNode):
                return False
            layer_type = self._type_of(node)
            if layer_type in _SCALING:
                return True
            if layer_type == "Dense" or "Conv" in layer_type:
                return False
        return False

    def _type_of(self, node: LayerNode) -> str:
        written = fill(node.type, self._params)
        return ALIASES.get(written, str(written))

    def _extend(self, stack: Stack, shape: Shape, nodes: list[Node]) -> Shape:
        """Appends the nodes' layers to the stack, for an input of `shape`. Returns their output's shape."""
        for node in chosen_nodes(nodes, self._params):
            self._last_place = node.place
            if not self._is_rank_settled:
                shape = self._settle_rank(stack, shape, node)
            if isinstance(node, ResidualNode):
                stack.append(self._residual(node, shape))
                shape = stack[-1].output_shape
                continue
            layer_type = self._type_of(node)
            arguments = fill(node.arguments, self._params)
            if layer_type == "Normalization" and node is self._first_node and not arguments:
                arguments = {"mean": self._info.mean, "variance": self._info.variance}
            shape = self._add(stack, shape, layer_type, node.name, arguments)
        return shape

    def _settle_rank(self, stack: Stack, shape: Shape, node: LayerNode | ResidualNode | None) -> Shape:
        """Adds or drops the one channel that a signal or a spectrogram needs to meet its first convolution."""
        while isinstance(node, ResidualNode):
            node = next(chosen_nodes(node.nodes, self._params), None)
        if node is None:
            return shape
        rank = LAYERS[self._type_of(node)].rank
        if rank is None:
            return shape
        self._is_rank_settled = True
        if self._info.kind == "images" or shape != self._info.shape:
            return shape
        if len(shape) == rank:
            return self._add(stack, shape, "Reshape", "input_channel", {"target_shape": (*shape, 1)})
        if len(shape) == rank + 2 and shape[-1] == 1:
            return self._add(stack, shape, "Reshape", "input_channel", {"target_shape": shape[:-1]})
        return shape

    def _residual(self, node: ResidualNode, shape: Shape) -> Residual:
        body: Stack = []
        output = self._extend(body, shape, node.nodes)
        self._last_place = node.place
        shortcut: tuple[Layer, ...] = ()
        if output != shape:
            shortcut = (self._projection(node.name, shape, output),)
        return Residual(self._unique(node.name), tuple(body), shortcut, output)

    def _projection(self, name: str, shape: Shape, output: Shape) -> Layer:
        """The layer that gives a residual block's input the shape of its output."""
        if shape[:-1] == output[:-1] and len(shape) not in (2, 3):
            return self._layer(shape, "Dense", f"{name}_shortcut", {"units": output[-1]})
        if len(shape) == len(output):
            axes = list(zip(shape[:-1], output[:-1], strict=True))
            strides = [divide_up(before, after) for before, after in axes]
            if tuple(map(divide_up, shape[:-1], strides)) == output[:-1]:
                arguments = {"filters": output[-1], "kernel_size": 1, "strides": strides}
                return self._layer(shape, f"Conv{len(axes)}D", f"{name}_shortcut", arguments)
        raise ImpossiblePointError(
            f"This residual block turns {format_shape(shape)} into {format_shape(output)}, which no strided "
            "projection of its input matches. Give its convolutions and pooling `padding: same`.",
            self._last_place,
        )

    def _ends_in_output_layer(self, stack: Stack, shape: Shape) -> bool:
        """Whether the spec has written its own output layer. Raises InputError for one that does not suit the task."""
        if not stack or not isinstance(stack[-1], Layer):
            return False
        last = stack[-1]
        activation = last.arguments.get("activation")
        if last.type == "Softmax":
            activation = "softmax"
        if self._rules.is_exclusive:
            return self._is_output_for_classes(activation, shape)
        has_right_shape = shape == (self._info.outputs,)
        if self._rules.is_independent:
            if activation == "softmax":
                message = "A sample can have several tags, so end in a sigmoid, not a softmax."
                raise InputError(message, self._last_place)
            return activation == "sigmoid" and has_right_shape
        if activation == "softmax":
            raise InputError("The targets are numbers, so a softmax cannot end the model.", self._last_place)
        return last.type in ("Dense", "Rescaling") and activation in (None, "linear") and has_right_shape

    def _is_output_for_classes(self, activation: str | None, shape: Shape) -> bool:
        """A softmax must have a unit for each class. One sigmoid unit will do for two classes."""
        class_count = self._info.outputs
        if activation == "softmax":
            fits = shape == (class_count,)
        elif activation == "sigmoid" and shape == (1,):
            fits = class_count == 2
        else:
            return False
        if fits:
            return True
        mend = "Put a Flatten before it"
        if prod(shape) == shape[-1]:
            mend = f"Make it a softmax of {class_count} units"
        raise InputError(
            f"This output layer gives {format_shape(shape)} value(s), but the data set has {class_count} classes. "
            f"{mend}, or leave it out: the right one is added for you.",
            self._last_place,
        )

    def _add(self, stack: Stack, shape: Shape, layer_type: str, name: str, arguments: dict[str, Any]) -> Shape:
        stack.append(self._layer(shape, layer_type, name, arguments))
        return stack[-1].output_shape

    def _layer(self, shape: Shape, layer_type: str, name: str, arguments: dict[str, Any]) -> Layer:
        try:
            keras_arguments, size = _sized(layer_type, json.dumps(arguments), shape)
        except (ImpossibleShapeError, InputError) as error:
            message = f"{layer_type} ({name}) gets an input of {format_shape(shape)}: {str(error).rstrip('.')}."
            raise ImpossiblePointError(message, self._last_place) from None
        return Layer(layer_type, self._unique(name), keras_arguments, *size)

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        if self._names[name] == 1:
            return name
        return f"{name}.{self._names[name]}"


@lru_cache(maxsize=20_000)
def _sized(layer_type: str, arguments: str, shape: Shape) -> tuple[dict[str, Any], LayerSize]:
    """A layer's Keras arguments and its size. `arguments` is JSON, so that the answer can be cached."""
    layer = parse_layer(layer_type, json.loads(arguments), "")
    if layer.rank is not None and len(shape) != layer.rank + 1:
        mend = "Put it before Flatten or global pooling"
        if len(shape) in (2, 3):
            mend = f"Use its {len(shape) - 1}D form"
        if (layer.rank, len(shape), shape[-1]) == (1, 3, 1):
            mend += ", or set `dataset.layout: signal` if the arrays hold signals"
        raise ImpossibleShapeError(f"it needs {layer.rank + 1} axes. {mend}")
    return layer.model_dump(exclude_unset=True), layer.size(shape)

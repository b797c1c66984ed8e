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
from cnntune.spec.network.layers.base import ImpossibleShapeError, LayerSize, format_shape
from cnntune.spec.sections.dataset import DatasetInfo, DatasetSpec, Scaling

Stack = list[Layer | Residual]

_SCALING = ("Rescaling", "Normalization")


def input_scaling(dataset: DatasetSpec, info: DatasetInfo, *, model_scales: bool) -> Scaling | None:
    if dataset.scale == "auto":
        return None if model_scales or info.scaling == Scaling() else info.scaling
    return None if dataset.scale == "none" else Scaling(scale=dataset.scale)


class Assembler:
    def __init__(self, dataset: DatasetSpec, info: DatasetInfo, params: Params) -> None:
        self._dataset = dataset
        self._info = info
        self._task = info.rules
        self._params = params
        self._names: Counter[str] = Counter()
        self._rank_settled = False
        self._first_node: LayerNode | ResidualNode | None = None
        self._last_place = "model.layers"

    def assemble(self, nodes: list[Node]) -> Blueprint:
        chosen = list(chosen_nodes(nodes, self._params))
        types = (self._type_of(node) if isinstance(node, LayerNode) else "Conv" for node in chosen)
        first_type = next((kind for kind in types if kind in _SCALING or kind == "Dense" or "Conv" in kind), "")
        self._first_node = chosen[0] if chosen else None
        stack: Stack = []
        scaling = input_scaling(self._dataset, self._info, model_scales=first_type in _SCALING)
        if scaling:
            self._add(stack, self._info.shape, "Rescaling", "input_scaling", scaling.model_dump())
        shape = self._extend(stack, self._info.shape, nodes)
        if not self._ends_in_output_layer(stack, shape):
            if len(shape) > 1:
                shape = self._add(stack, shape, "Flatten", "output_flatten", {})
            activation = {"activation": self._task.activation} if self._task.activation else {}
            self._add(stack, shape, "Dense", "output", {"units": self._info.outputs, **activation})
        return Blueprint(self._info.shape, tuple(stack))

    def _type_of(self, node: LayerNode) -> str:
        written = fill(node.type, self._params)
        return ALIASES.get(written, str(written))

    def _extend(self, stack: Stack, shape: Shape, nodes: list[Node]) -> Shape:
        for node in chosen_nodes(nodes, self._params):
            self._last_place = node.place
            if not self._rank_settled:
                shape = self._settle_rank(stack, shape, node)
            if isinstance(node, ResidualNode):
                stack.append(self._residual(node, shape))
                shape = stack[-1].output_shape
                continue
            layer_type, arguments = self._type_of(node), fill(node.arguments, self._params)
            if layer_type == "Normalization" and node is self._first_node and not arguments:
                arguments = {"mean": self._info.mean, "variance": self._info.variance}
            shape = self._add(stack, shape, layer_type, node.name, arguments)
        return shape

    def _settle_rank(self, stack: Stack, shape: Shape, node: LayerNode | ResidualNode | None) -> Shape:
        """Adds or drops the one channel that a signal or a spectrogram needs to meet its first convolution."""
        while isinstance(node, ResidualNode):
            node = next(chosen_nodes(node.nodes, self._params), None)
        rank = LAYERS[self._type_of(node)].rank if node else None
        if rank is None:
            return shape
        self._rank_settled = True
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
        shortcut = () if output == shape else (self._projection(node.name, shape, output),)
        return Residual(self._unique(node.name), tuple(body), shortcut, output)

    def _projection(self, name: str, shape: Shape, output: Shape) -> Layer:
        if shape[:-1] == output[:-1] and len(shape) not in (2, 3):
            return self._layer(shape, "Dense", f"{name}_shortcut", {"units": output[-1]})
        if len(shape) == len(output):
            axes = list(zip(shape[:-1], output[:-1], strict=True))
            strides = [-(-before // after) for before, after in axes]
            if all(-(-before // stride) == after for (before, after), stride in zip(axes, strides, strict=True)):
                arguments = {"filters": output[-1], "kernel_size": 1, "strides": strides}
                return self._layer(shape, f"Conv{len(axes)}D", f"{name}_shortcut", arguments)
        raise ImpossiblePointError(
            f"This residual block turns {format_shape(shape)} into {format_shape(output)}, which no strided "
            "projection of its input matches. Give its convolutions and pooling `padding: same`.",
            self._last_place,
        )

    def _ends_in_output_layer(self, stack: Stack, shape: Shape) -> bool:
        last = stack[-1] if stack else None
        if not isinstance(last, Layer):
            return False
        activation = "softmax" if last.type == "Softmax" else last.arguments.get("activation")
        wanted = self._info.outputs
        if self._task.activation == "sigmoid":
            if activation == "softmax":
                raise InputError(
                    "A sample can have several tags, so end in a sigmoid, not a softmax.", self._last_place
                )
            return activation == "sigmoid" and shape == (wanted,)
        if not self._task.has_classes:
            if activation == "softmax":
                raise InputError("The targets are numbers, so a softmax cannot end the model.", self._last_place)
            return last.type in ("Dense", "Rescaling") and activation in (None, "linear") and shape == (wanted,)
        if activation != "softmax" and (activation, shape) != ("sigmoid", (1,)):
            return False
        if (shape != (wanted,)) if activation == "softmax" else (wanted != 2):
            mend = f"Make it a softmax of {wanted} units" if prod(shape) == shape[-1] else "Put a Flatten before it"
            raise InputError(
                f"This output layer gives {format_shape(shape)} value(s), but the data set has {wanted} classes. "
                f"{mend}, or leave it out: the right one is added for you.",
                self._last_place,
            )
        return True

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
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"


@lru_cache(maxsize=20_000)
def _sized(layer_type: str, arguments: str, shape: Shape) -> tuple[dict[str, Any], LayerSize]:
    layer = parse_layer(layer_type, json.loads(arguments), "")
    if layer.rank is not None and len(shape) != layer.rank + 1:
        other = f"Use its {len(shape) - 1}D form" if len(shape) in (2, 3) else "Put it before Flatten or global pooling"
        if (layer.rank, len(shape), shape[-1]) == (1, 3, 1):
            other += ", or set `dataset.layout: signal` if the arrays hold signals"
        raise ImpossibleShapeError(f"it needs {layer.rank + 1} axes. {other}")
    return layer.model_dump(exclude_unset=True), layer.size(shape)

"""Whether a model scales its own input, found by watching what reaches its first weights."""

import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, Scaling
from cnntune.worker.training.sources.structure import inner_layers, is_stock, leaves, parts
from cnntune.worker.training.sources.user_code.overriding import overridden
from cnntune.worker.training.sources.weights import undisturbed
from cnntune.worker.training.tasks.base import Array

_USUAL_SPANS = (0.5, 16.0)
_PLAUSIBLE_SPANS = (0.05, 100.0)
_PRODUCTS = ("Conv", "MatMul", "BatchMatMul", "DepthwiseConv", "Einsum")


class Reach(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, values: Any) -> "Reach":
        array = np.asarray(tf.cast(values, tf.float32))
        return cls(float(array.min()), float(array.max()))

    @property
    def span(self) -> float:
        return max(self.high - self.low, 1e-12)

    @property
    def middle(self) -> float:
        return (self.high + self.low) / 2

    @property
    def oddness(self) -> float:
        """0 for a range that networks are usually given. It rises by 1 for each factor of e beyond."""
        too_narrow, too_wide = _USUAL_SPANS[0] / self.span, self.span / _USUAL_SPANS[1]
        return math.log(max(too_narrow, too_wide, 1) * max(abs(self.middle) / self.span, 1))

    def centres(self, raw: "Reach") -> bool:
        """As ResNet's and VGG's `preprocess_input` do, whose weights expect values of about -128 to 128."""
        return 0.9 < self.span / raw.span < 1.5 and abs(self.middle) < abs(raw.middle) / 2 > raw.span / 8

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}"


@dataclass(frozen=True)
class ScalingDecision:
    scaling: Scaling | None
    words: str
    warnings: tuple[str, ...]


def probe_samples(info: DatasetInfo, count: int = 2) -> Array:
    """Alike, and half dark and half bright, so that resizing, pooling and cropping keep their range."""
    low, high = np.float32(0), np.float32(255)
    if info.dtype != "uint8":
        mean, spread = np.asarray(info.mean or 0.0), np.sqrt(np.asarray(info.variance or 1.0))
        low, high = mean - 2 * spread, mean + 2 * spread
    bright = np.arange(info.shape[0]).reshape(-1, *[1] * (len(info.shape) - 1)) >= info.shape[0] / 2
    return np.broadcast_to(np.where(bright, high, low), (count, *info.shape)).astype(np.float32)


def judge_scaling(
    plan: SearchPlan, model: keras.Model, prepare: Callable[[Array], Any], scaled_before: bool | None
) -> ScalingDecision:
    """`prepare` makes the model's input from samples. `scaled_before` is what stored weights were trained with."""
    samples = probe_samples(plan.info)
    raw, offered = Reach.of(samples), plan.input_scaling(own=False)
    alone = _reaching_first_weights(model, prepare(samples)) or raw
    if alone.low == alone.high:
        # A crop has kept only one of the halves. Rows that alternate survive it.
        samples = samples[:, np.where(np.arange(samples.shape[1]) % 2, -1, 0)]
        alone = _reaching_first_weights(model, prepare(samples)) or raw
    reach = alone
    is_changed = abs(alone.low - raw.low) + abs(alone.high - raw.high) > raw.span / 10
    scales = offered is not None and not _takes_integers(model)
    if offered is not None and scales:
        scaled = samples * np.array(offered.scale, np.float32) + np.array(offered.offset, np.float32)
        reach = _reaching_first_weights(model, prepare(scaled)) or Reach.of(scaled)
        if plan.input_scaling(own=True) is None:
            scales = not (is_changed and (alone.centres(raw) or alone.oddness <= reach.oddness))
        scales = scales if scaled_before is None else scaled_before
    reach = reach if scales else alone
    if scales and offered is not None:
        words = f"Samples are {_in_words(offered)} before the model"
    else:
        words = "The model scales its own input" if is_changed else "Samples go to the model as they are"
    is_plausible = _PLAUSIBLE_SPANS[0] <= reach.span <= _PLAUSIBLE_SPANS[1] and abs(reach.middle) < 10 * reach.span
    warning = (
        f"Values of {reach} reach the model's first weights, where a range near 0 to 1 or -1 to 1 is usual. "
        "Look for scaling that is done twice or not at all; `dataset.scale` takes none, auto or a factor."
    )
    warnings = () if is_plausible or reach.centres(raw) else (warning,)
    probed = "" if plan.info.dtype == "uint8" else ", from samples two standard deviations either side of the mean"
    words = f"{words}: values of {reach} reach its first weights{probed}."
    return ScalingDecision(offered if scales else None, words, warnings)


def scaled_in_format_1(plan: SearchPlan, model: keras.Model) -> bool:
    """Weights of that format do not say whether samples were scaled for them. It went by these layer types."""
    own = False
    for layer in itertools.takewhile(lambda layer: not layer.trainable_weights, leaves(model)):
        own = own or isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization)
        if isinstance(layer, keras.layers.Lambda):
            with suppress(Exception):
                own = own or np.abs(layer.call(tf.fill([1, *layer.input.shape[1:]], 255.0))).max() < 10
    return plan.input_scaling(own) is not None


class _Arrived(BaseException):
    """Ends the pass at the first weights. Keras would rewrite an Exception."""


def _reaching_first_weights(model: keras.Model, x: Any) -> Reach | None:
    def watch(layer: keras.Layer, call: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        raise _Arrived(layer, call, inputs, args, kwargs)

    with ExitStack() as stack:
        stack.enter_context(undisturbed(model))
        for layer in (model, *parts(model)):
            if _own_kernels(layer):
                stack.enter_context(overridden(layer, "call", partial(watch, layer, layer.call)))
        try:
            model(tf.constant(x), training=False)
            return None
        except _Arrived as arrived:
            layer, call, inputs, args, kwargs = arrived.args
    inputs = (
        keras.tree.flatten(inputs)[0] if is_stock(call) else _multiplied(lambda x: call(x, *args, **kwargs), inputs)
    )
    return Reach.of(inputs)


def _own_kernels(layer: keras.Layer) -> bool:
    inner = {id(weight) for part in inner_layers(layer) for weight in part.weights}
    is_statistics = isinstance(layer, keras.layers.Normalization | keras.layers.LayerNormalization)
    return not is_statistics and any(weight.ndim > 1 and id(weight) not in inner for weight in layer.weights)


def _multiplied(call: Callable[[Any], Any], x: Any) -> Any:
    """A user's layer may scale its input and then use its weights. This is what its first product is given."""
    x = keras.tree.flatten(x)[0]
    with suppress(Exception):
        traced = tf.compat.v1.wrap_function(call, [tf.TensorSpec(x.shape, x.dtype)])
        product = next(operation for operation in traced.graph.get_operations() if operation.type.startswith(_PRODUCTS))
        return traced.prune(traced.inputs[0], product.inputs[0])(x)
    return x


def _takes_integers(model: keras.Model) -> bool:
    return any("int" in tensor.dtype for tensor in getattr(model, "inputs", None) or ())


def _in_words(scaling: Scaling) -> str:
    if not isinstance(scaling.scale, float) or scaling.offset != 0:
        return "standardised"
    return f"divided by {1 / scaling.scale:.4g}" if scaling.scale < 1 else f"multiplied by {scaling.scale:.4g}"

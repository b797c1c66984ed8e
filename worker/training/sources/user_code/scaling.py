"""Decides whether samples are scaled before a user's model, by watching what reaches the model's first weights.

The model is run on made-up samples twice: raw, and with the data set's scaling. If it changes the raw values itself,
and their range is then at least as usual for a network as that of the scaled ones, it gets raw samples.
"""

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

_NARROWEST_USUAL, _WIDEST_USUAL = 0.5, 16.0
"""The spans of input that networks are usually given. They take in 0 to 1, -1 to 1 and standardised values."""
_NARROWEST_PLAUSIBLE, _WIDEST_PLAUSIBLE = 0.05, 100.0
"""A span outside these gets a warning, as raw pixels do, and pixels that were divided by 255 twice."""
_FARTHEST_PLAUSIBLE = 10
"""So does a range whose middle is this many spans from zero."""
_SCALED_PIXELS_BELOW = 10
"""For weights of format 1: a Lambda that takes 255 to less than this was taken to scale pixels."""
_PRODUCTS = ("Conv", "MatMul", "BatchMatMul", "DepthwiseConv", "Einsum")
"""How the types of TensorFlow's operations begin that multiply an input by weights."""


class ValueRange(NamedTuple):
    """The lowest and the highest of some values."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Any) -> "ValueRange":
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
        too_narrow = _NARROWEST_USUAL / self.span
        too_wide = self.span / _WIDEST_USUAL
        off_centre = abs(self.middle) / self.span
        return math.log(max(too_narrow, too_wide, 1) * max(off_centre, 1))

    @property
    def is_plausible(self) -> bool:
        is_near_zero = abs(self.middle) < _FARTHEST_PLAUSIBLE * self.span
        return _NARROWEST_PLAUSIBLE <= self.span <= _WIDEST_PLAUSIBLE and is_near_zero

    def differs_from(self, raw: "ValueRange") -> bool:
        """Whether the ends have moved, together, by more than a tenth of `raw`'s span."""
        return abs(self.low - raw.low) + abs(self.high - raw.high) > raw.span / 10

    def is_centred_form_of(self, raw: "ValueRange") -> bool:
        """Whether this is `raw` moved towards zero but not shrunk.

        ResNet's and VGG's `preprocess_input` do that, and their weights expect values of about -128 to 128.
        """
        keeps_span = 0.9 < self.span / raw.span < 1.5
        was_off_centre = abs(raw.middle) > raw.span / 4
        is_nearer_zero = abs(self.middle) < abs(raw.middle) / 2
        return keeps_span and was_off_centre and is_nearer_zero

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}"


@dataclass(frozen=True)
class ScalingDecision:
    """The scaling to put before a model, if any, with a sentence and warnings for the user."""

    scaling: Scaling | None
    words: str
    warnings: tuple[str, ...]


def probe_samples(info: DatasetInfo, count: int = 2) -> Array:
    """Equal made-up samples, half dark and half bright, so that resizing, pooling and cropping keep their range."""
    low, high = np.float32(0), np.float32(255)
    if info.dtype != "uint8":
        mean, spread = np.asarray(info.mean or 0.0), np.sqrt(np.asarray(info.variance or 1.0))
        low, high = mean - 2 * spread, mean + 2 * spread
    rows = np.indices(info.shape, sparse=True)[0]
    sample = np.where(rows >= info.shape[0] / 2, high, low)
    return np.broadcast_to(sample, (count, *info.shape)).astype(np.float32)


def decide_scaling(
    plan: SearchPlan, model: keras.Model, prepare: Callable[[Array], Any], scaled_before: bool | None
) -> ScalingDecision:
    """Decides whether the data set's scaling goes before the model.

    `prepare` makes the model's input from samples. `scaled_before` says whether stored weights were trained on scaled
    samples, and is None for fresh weights.
    """
    samples = probe_samples(plan.info)
    raw = ValueRange.of(samples)
    unscaled = _reaching_first_weights(model, prepare(samples)) or raw
    if unscaled.low == unscaled.high:
        # A crop has kept only one of the halves. Dark and bright rows that alternate survive it.
        samples = samples[:, np.where(np.arange(samples.shape[1]) % 2, -1, 0)]
        unscaled = _reaching_first_weights(model, prepare(samples)) or raw

    offered = plan.input_scaling(own=False)
    if offered is None or _takes_integers(model):
        return _decision(None, raw, unscaled, plan.info)
    samples = samples * np.array(offered.scale, np.float32) + np.array(offered.offset, np.float32)
    scaled = _reaching_first_weights(model, prepare(samples)) or ValueRange.of(samples)

    if scaled_before is not None:
        needs_scaling = scaled_before
    elif plan.input_scaling(own=True) is not None:
        # The spec asks for this scaling, whatever the model does.
        needs_scaling = True
    else:
        is_fine_unscaled = unscaled.is_centred_form_of(raw) or unscaled.oddness <= scaled.oddness
        needs_scaling = not (unscaled.differs_from(raw) and is_fine_unscaled)
    if needs_scaling:
        return _decision(offered, raw, scaled, plan.info)
    return _decision(None, raw, unscaled, plan.info)


def _decision(scaling: Scaling | None, raw: ValueRange, arriving: ValueRange, info: DatasetInfo) -> ScalingDecision:
    """Puts a choice into words. `arriving` is what reaches the first weights with it."""
    if scaling is not None:
        words = f"Samples are {_in_words(scaling)} before the model"
    elif arriving.differs_from(raw):
        words = "The model scales its own input"
    else:
        words = "Samples go to the model as they are"
    words += f": values of {arriving} reach its first weights"
    if info.dtype != "uint8":
        words += ", from samples two standard deviations either side of the mean"
    warnings = []
    if not arriving.is_plausible and not arriving.is_centred_form_of(raw):
        warnings.append(
            f"Values of {arriving} reach the model's first weights, where a range near 0 to 1 or -1 to 1 is usual. "
            "Look for scaling that is done twice or not at all; `dataset.scale` takes none, auto or a factor."
        )
    return ScalingDecision(scaling, f"{words}.", tuple(warnings))


def scaled_in_format_1(plan: SearchPlan, model: keras.Model) -> bool:
    """Whether samples were scaled for weights of format 1, which do not record it. This is that release's rule."""
    before_weights = itertools.takewhile(lambda layer: not layer.trainable_weights, leaves(model))
    return plan.input_scaling(own=any(map(_is_scaling_layer, before_weights))) is not None


def _is_scaling_layer(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.Lambda):
        with suppress(Exception):
            white = tf.fill([1, *layer.input.shape[1:]], 255.0)
            return bool(np.abs(layer.call(white)).max() < _SCALED_PIXELS_BELOW)
    return isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization)


class _Arrived(BaseException):
    """Ends the forward pass at the first layer with weights. Keras would catch an Exception and raise another."""


def _reaching_first_weights(model: keras.Model, x: Any) -> ValueRange | None:
    """The range of the values that the model's first kernel multiplies. None if the pass meets no kernel."""

    def watch(layer: keras.Layer, call: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        raise _Arrived(layer, call, inputs, args, kwargs)

    with ExitStack() as stack:
        stack.enter_context(undisturbed(model))
        for layer in (model, *parts(model)):
            if _has_own_kernel(layer):
                stack.enter_context(overridden(layer, "call", partial(watch, layer, layer.call)))
        try:
            model(tf.constant(x), training=False)
            return None
        except _Arrived as arrived:
            layer, call, inputs, args, kwargs = arrived.args
    first_input = keras.tree.flatten(inputs)[0]
    if is_stock(call):
        return ValueRange.of(first_input)
    return ValueRange.of(_input_of_first_product(lambda x: call(x, *args, **kwargs), first_input))


def _has_own_kernel(layer: keras.Layer) -> bool:
    """Whether the layer itself, and not just a layer inside it, has a weight of several axes that is no statistic."""
    inner = {id(weight) for part in inner_layers(layer) for weight in part.weights}
    is_statistics = isinstance(layer, keras.layers.Normalization | keras.layers.LayerNormalization)
    return not is_statistics and any(weight.ndim > 1 and id(weight) not in inner for weight in layer.weights)


def _input_of_first_product(call: Callable[[Any], Any], x: Any) -> Any:
    """What a user's layer, which may first scale `x`, multiplies by its weights. `x` itself if tracing fails."""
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
    if scaling.scale < 1:
        return f"divided by {1 / scaling.scale:.4g}"
    return f"multiplied by {scaling.scale:.4g}"

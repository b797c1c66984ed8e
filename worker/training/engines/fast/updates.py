"""Applies gradients: in one fused pass where TensorFlow has a kernel for the optimizer, else through Keras."""

from collections.abc import Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from keras import optimizers
from numpy.typing import NDArray

from cnntune.spec.sections.recipe import Optimizer
from cnntune.worker.training.internals.keras import excludes_from_weight_decay
from cnntune.worker.training.sources.compilation import has_schedule

raw = tf.raw_ops
Column = NDArray[np.float64] | float
"""One setting of an optimizer: a value for each step, or one for all steps."""


class Update(Protocol):
    """An optimizer's step inside a traced loop. Its settings are tensors, so that other values need no new trace."""

    variables: list[Any]
    """The optimizer's state, as TensorFlow variables."""

    def settings(self, optimizer: Any, steps: NDArray[Any], factors: NDArray[Any]) -> list[Column]:
        """The values that `apply` takes at each step, given the schedule's factors. Steps count from 0."""

    def apply(self, gradients: Sequence[Any], settings: Sequence[Any]) -> None:
        """Updates the weights, given one step's value from each column of `settings`."""

    def reset(self) -> None:
        """Puts the state back to that before the first step."""


def make_optimizer(optimizer: Optimizer) -> optimizers.Optimizer:
    """The Keras optimizer that a recipe describes."""
    return getattr(optimizers, optimizer.type)(**optimizer.model_dump(exclude={"type"}))


def fixed_learning_rate(optimizer: optimizers.Optimizer) -> float | None:
    """The optimizer's learning rate, or None if that follows a schedule of its own."""
    if has_schedule(optimizer):
        return None
    return float(optimizer.learning_rate)


def structure_of(optimizer: Optimizer) -> str:
    """Equal for two optimizers exactly when one traced step serves both."""
    settings = optimizer.model_dump(exclude={"learning_rate"})
    if optimizer.type in ("Adam", "AdamW", "SGD"):
        # The fused updates take these as tensors. Only whether the last two are 0 changes the graph.
        settings |= {"beta_1": None, "beta_2": None, "epsilon": None}
        settings |= {name: bool(settings.get(name)) for name in ("momentum", "weight_decay")}
    return repr(settings)


def make_update(optimizer: optimizers.Optimizer, weights: Sequence[keras.Variable]) -> Update:
    """A fused update, unless the optimizer or a weight has some feature that only Keras' own update honours."""
    is_plain = not (
        has_schedule(optimizer)
        or getattr(optimizer, "use_ema", True)
        or optimizer.gradient_accumulation_steps
        or optimizer.loss_scale_factor
        or excludes_from_weight_decay(optimizer)
        or any(weight.constraint or weight.dtype != "float32" for weight in weights)
    )
    if is_plain and type(optimizer) in (optimizers.Adam, optimizers.AdamW):
        slots = 3 if optimizer.amsgrad else 2
        return _FusedAdam(optimizer, weights, slots)
    if is_plain and type(optimizer) is optimizers.SGD:
        slots = 1 if optimizer.momentum else 0
        return _FusedSGD(optimizer, weights, slots)
    return _KerasUpdate(optimizer, weights)


def without_keras_counters(optimizer: optimizers.Optimizer, values: list[Any], weight_count: int) -> list[Any]:
    """Lays out the values of a Keras optimizer's variables as a fused update has them. Any further values follow."""
    # Keras' begin with the step count and the learning rate.
    values = values[2:]
    if not getattr(optimizer, "amsgrad", False):
        return values
    # Keras has (m, v) for each weight, and then every vhat. A fused update has (m, v, vhat) for each.
    moments, vhats = values[: 2 * weight_count], values[2 * weight_count : 3 * weight_count]
    triples = zip(moments[::2], moments[1::2], vhats, strict=True)
    return [*(slot for triple in triples for slot in triple), *values[3 * weight_count :]]


class _Fused:
    """Clipping, weight decay, and then one kernel for each weight. A slot is state in the shape of a weight."""

    def __init__(self, optimizer: optimizers.Optimizer, weights: Sequence[keras.Variable], slots: int) -> None:
        self._optimizer = optimizer
        self._weights = weights
        self._slots = [[tf.Variable(np.zeros(weight.shape, np.float32)) for _ in range(slots)] for weight in weights]
        self.variables = [slot for slots in self._slots for slot in slots]

    def settings(self, optimizer: Any, steps: NDArray[Any], factors: NDArray[Any]) -> list[Column]:
        rates = float(optimizer.learning_rate) * factors
        return [rates * (optimizer.weight_decay or 0), *self._own_settings(optimizer, steps, rates)]

    def apply(self, gradients: Sequence[Any], settings: Sequence[Any]) -> None:
        decay, *own = settings
        gradients = _clipped(list(gradients), self._optimizer)
        for weight, slots, gradient in zip(self._weights, self._slots, gradients, strict=True):
            handle = weight.value.handle
            if self._optimizer.weight_decay:
                weight.value.assign_sub(weight.value * decay, read_value=False)
            self._apply_one(handle, [slot.handle for slot in slots], gradient, own)

    def reset(self) -> None:
        for slot in self.variables:
            slot.assign(np.zeros(slot.shape, np.float32), read_value=False)

    def _own_settings(self, optimizer: Any, steps: NDArray[Any], rates: NDArray[Any]) -> list[Column]:
        raise NotImplementedError

    def _apply_one(self, weight: Any, slots: list[Any], gradient: Any, settings: list[Any]) -> None:
        raise NotImplementedError


class _FusedAdam(_Fused):
    def _own_settings(self, optimizer: Any, steps: NDArray[Any], rates: NDArray[Any]) -> list[Column]:
        beta_1, beta_2 = optimizer.beta_1, optimizer.beta_2
        return [beta_1 ** (steps + 1.0), beta_2 ** (steps + 1.0), rates, beta_1, beta_2, optimizer.epsilon]

    def _apply_one(self, weight: Any, slots: list[Any], gradient: Any, settings: list[Any]) -> None:
        names = ("beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon")
        arguments = dict(zip(names, settings, strict=True))
        if self._optimizer.amsgrad:
            m, v, vhat = slots
            raw.ResourceApplyAdamWithAmsgrad(var=weight, m=m, v=v, vhat=vhat, grad=gradient, **arguments)
        else:
            m, v = slots
            raw.ResourceApplyAdam(var=weight, m=m, v=v, grad=gradient, **arguments)


class _FusedSGD(_Fused):
    def _own_settings(self, optimizer: Any, steps: NDArray[Any], rates: NDArray[Any]) -> list[Column]:
        return [rates, optimizer.momentum]

    def _apply_one(self, weight: Any, slots: list[Any], gradient: Any, settings: list[Any]) -> None:
        rate, momentum = settings
        if slots:
            raw.ResourceApplyKerasMomentum(
                var=weight,
                accum=slots[0],
                lr=rate,
                grad=gradient,
                momentum=momentum,
                use_nesterov=self._optimizer.nesterov,
            )
        else:
            raw.ResourceApplyGradientDescent(var=weight, alpha=rate, delta=gradient)


class _KerasUpdate:
    def __init__(self, optimizer: optimizers.Optimizer, weights: Sequence[keras.Variable]) -> None:
        self._optimizer = optimizer
        self._weights = weights
        self._first_rate = fixed_learning_rate(optimizer)
        if not optimizer.built:
            optimizer.build(weights)
        self.variables = [variable.value for variable in optimizer.variables]
        self._first_values = [_compact(variable.numpy()) for variable in self.variables]

    def settings(self, optimizer: Any, steps: NDArray[Any], factors: NDArray[Any]) -> list[Column]:
        if self._first_rate is None:
            # `apply` ignores it, but the step needs at least one column.
            return [0.0]
        if optimizer is self._optimizer:
            # Its `learning_rate` holds whatever `apply` last set.
            return [factors * self._first_rate]
        return [factors * float(optimizer.learning_rate)]

    def apply(self, gradients: Sequence[Any], settings: Sequence[Any]) -> None:
        if self._first_rate is not None:
            self._optimizer.learning_rate = settings[0]
        self._optimizer.apply(list(gradients), self._weights)

    def reset(self) -> None:
        for variable, value in zip(self.variables, self._first_values, strict=True):
            variable.assign(np.broadcast_to(value, variable.shape), read_value=False)


def _clipped(gradients: list[Any], optimizer: optimizers.Optimizer) -> list[Any]:
    if optimizer.clipnorm:
        return [tf.clip_by_norm(gradient, optimizer.clipnorm) for gradient in gradients]
    if optimizer.global_clipnorm:
        return list(tf.clip_by_global_norm(gradients, optimizer.global_clipnorm)[0])
    if optimizer.clipvalue:
        return [tf.clip_by_value(gradient, -optimizer.clipvalue, optimizer.clipvalue) for gradient in gradients]
    return gradients


def _compact(array: NDArray[Any]) -> Any:
    """One value in place of an array that holds only that value, to save memory."""
    if array.size and (array == array.flat[0]).all():
        return array.flat[0]
    return array

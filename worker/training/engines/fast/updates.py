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


class Update(Protocol):
    variables: list[Any]
    """The optimizer's state, as TensorFlow variables."""

    def settings(self, optimizer: Any, steps: NDArray[Any], factors: NDArray[Any]) -> list[Column]:
        """The values that `apply` takes at each step, given the schedule's factors. Steps count from 0."""

    def apply(self, gradients: Sequence[Any], settings: Sequence[Any]) -> None: ...

    def reset(self) -> None: ...


def make_optimizer(optimizer: Optimizer) -> optimizers.Optimizer:
    return getattr(optimizers, optimizer.type)(**optimizer.model_dump(exclude={"type"}))


def structure_of(optimizer: Optimizer) -> str:
    """Equal for two optimizers exactly when one traced step serves both."""
    settings = optimizer.model_dump(exclude={"learning_rate"})
    if optimizer.type in ("Adam", "AdamW", "SGD"):
        settings |= {"beta_1": None, "beta_2": None, "epsilon": None}
        settings |= {name: bool(settings.get(name)) for name in ("momentum", "weight_decay")}
    return repr(settings)


def make_update(optimizer: optimizers.Optimizer, weights: Sequence[keras.Variable]) -> Update:
    is_plain = not (
        has_schedule(optimizer)
        or getattr(optimizer, "use_ema", True)
        or optimizer.gradient_accumulation_steps
        or optimizer.loss_scale_factor
        or excludes_from_weight_decay(optimizer)
        or any(weight.constraint or weight.dtype != "float32" for weight in weights)
    )
    if is_plain and type(optimizer) in (optimizers.Adam, optimizers.AdamW):
        return _FusedAdam(optimizer, weights, slots=3 if optimizer.amsgrad else 2)
    if is_plain and type(optimizer) is optimizers.SGD:
        return _FusedSGD(optimizer, weights, slots=1 if optimizer.momentum else 0)
    return _KerasUpdate(optimizer, weights)


class _Fused:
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
        kernel = raw.ResourceApplyAdamWithAmsgrad if len(slots) == 3 else raw.ResourceApplyAdam
        names = ("beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon", "m", "v", "vhat")
        kernel(var=weight, grad=gradient, **dict(zip(names, (*settings, *slots), strict=False)))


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
        self._first_rate = None if has_schedule(optimizer) else float(optimizer.learning_rate)
        if not optimizer.built:
            optimizer.build(weights)
        self.variables = [variable.value for variable in optimizer.variables]
        self._first_values = [_compact(variable.numpy()) for variable in self.variables]

    def settings(self, optimizer: Any, steps: NDArray[Any], factors: NDArray[Any]) -> list[Column]:
        if self._first_rate is None:
            return [0.0]
        return [factors * (self._first_rate if optimizer is self._optimizer else float(optimizer.learning_rate))]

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
    limit = optimizer.clipvalue
    return [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients] if limit else gradients


def _compact(array: NDArray[Any]) -> Any:
    return array.flat[0] if array.size and (array == array.flat[0]).all() else array

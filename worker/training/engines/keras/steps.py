"""Additions to a model's `train_step`: micro-batches, soft targets, a schedule, and half precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import parts

Step = Callable[[Any], dict[str, Any]]

_HALF_PRECISION_LAYERS = (layers.Conv1D, layers.Conv2D, layers.DepthwiseConv2D, layers.SeparableConv2D)


class SplitStep:
    """Keras' own step, which can also add up micro-batches, take soft targets, and report the task's merit."""

    def __init__(self, network: Network, micro_batch_size: int | None, *, soft: bool, merit: bool) -> None:
        """With `soft`, batches hold targets, and the task's loss takes the place of the model's."""
        self._network = network
        self._model = network.model
        self._size = micro_batch_size
        self._soft = soft
        self.merit: keras.metrics.Mean | None = None
        if merit:
            self.merit = keras.metrics.Mean(name=network.task.merit)

    def __call__(self, data: Any) -> dict[str, Any]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        if self._size is None:
            gradients = self._gradients(x, y, weights, share=1.0)
        else:
            gradients = self._accumulated(x, y, weights, self._size)
        if gradients:
            self._model.optimizer.apply(gradients, self._model.trainable_weights)
        logs = dict(self._model.get_metrics_result())
        if self.merit is not None:
            logs[self.merit.name] = self.merit.result()
        return logs

    def _accumulated(self, x: Any, y: Any, weights: Any, size: int) -> list[Any]:
        """The batch's gradients, added up over micro-batches of `size`."""
        count = tf.shape(x)[0]

        def add(start: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            rows = slice(start, start + size)
            micro_x = x[rows]
            micro_weights = None if weights is None else weights[rows]
            share = tf.cast(tf.shape(micro_x)[0] / count, tf.float32)
            gradients = self._gradients(micro_x, y[rows], micro_weights, share)
            return start + size, [tf.ensure_shape(a + b, a.shape) for a, b in zip(sums, gradients, strict=True)]

        zeros = [tf.zeros(weight.shape, weight.dtype) for weight in self._model.trainable_weights]
        # One at a time, or several micro-batches would be in memory together.
        _, sums = tf.while_loop(lambda start, _: start < count, add, (0, zeros), parallel_iterations=1)
        return list(sums)

    def _gradients(self, x: Any, y: Any, weights: Any, share: Any) -> list[Any]:
        """The gradients of samples that are `share` of their batch. It also updates the metrics."""
        model = self._model
        with tf.GradientTape() as tape:
            output = model(x, training=True)
            loss = self._loss(x, y, output, weights)
            scaled = model.optimizer.scale_loss(loss * share)
        self._update_metrics(x, y, weights, output, loss)
        variables = [weight.value for weight in model.trainable_weights]
        return list(map(tf.convert_to_tensor, tape.gradient(scaled, variables, unconnected_gradients="zero")))

    def _update_metrics(self, x: Any, y: Any, weights: Any, output: Any, loss: Any) -> None:
        model, network = self._model, self._network
        count = tf.shape(x)[0]
        loss_tracker = next(metric for metric in model.metrics if metric.name == "loss")
        loss_tracker.update_state(loss, sample_weight=count)
        as_compiled = network.compilation.encode(y) if self._soft else y
        model.compute_metrics(x, as_compiled, output, weights)
        if self.merit is not None:
            targets = y if self._soft else network.compilation.decode(y)
            total = network.task.summed_merit(network.readout.scores(output), targets)
            self.merit.update_state(total / tf.cast(count, tf.float32), sample_weight=count)

    def _loss(self, x: Any, y: Any, output: Any, weights: Any) -> Any:
        if not self._soft:
            return self._model.compute_loss(x, y, output, weights)
        readout = self._network.readout
        loss = readout.task.keras_loss(from_logits=not readout.probabilities, single_unit=readout.single_unit)
        penalties = [tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in self._model.losses]
        # A single sigmoid unit stands for the second of two classes.
        targets = y[:, -readout.width :]
        return tf.add_n([loss(targets, output, weights), *penalties])


class ScheduledRate:
    """Sets the learning rate before each step, inside the graph, since one call from Python takes many steps."""

    def __init__(self, optimizer: keras.Optimizer, steps: int) -> None:
        self._optimizer = optimizer
        self._rates = tf.Variable(tf.zeros([steps]), trainable=False)
        self._step = tf.Variable(0, dtype=tf.int64, trainable=False)

    def begin_epoch(self, rates: Any) -> None:
        self._rates.assign(rates, read_value=False)
        self._step.assign(0, read_value=False)

    def around(self, step: Step) -> Step:
        def scheduled(data: Any) -> dict[str, Any]:
            self._optimizer.learning_rate = tf.gather(self._rates, self._step)
            self._step.assign_add(1, read_value=False)
            return step(data)

        return scheduled


def gathering(step: Step, device_samples: tf.Variable, prepare: Callable[[Any], Any]) -> Step:
    """Wraps a step for batches that hold indices into `device_samples`, in place of samples."""

    def gathered(data: Any) -> dict[str, Any]:
        indices, *rest = data
        return step((prepare(device_samples.sparse_read(indices)), *rest))

    return gathered


def in_half_precision(step: Step, model: keras.Model, *, float16: bool) -> Step:
    """Wraps a step so that convolutions use 16 bits in it alone. Validation and the exported model stay in float32."""
    policy = "mixed_float16" if float16 else "mixed_bfloat16"

    def halved(data: Any) -> dict[str, Any]:
        convolutions = [layer for layer in parts(model) if type(layer) in _HALF_PRECISION_LAYERS]
        with _dtype_policy(convolutions, policy):
            return step(data)

    return halved


@contextmanager
def _dtype_policy(chosen: list[keras.Layer], name: str) -> Iterator[None]:
    before = [layer.dtype_policy for layer in chosen]
    try:
        for layer in chosen:
            layer.dtype_policy = name
        yield
    finally:
        for layer, policy in zip(chosen, before, strict=True):
            layer.dtype_policy = policy

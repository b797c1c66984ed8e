"""What is added to a model's `train_step`, where the recipe or the memory asks for something that Keras' has not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import parts

Step = Callable[[Any], dict[str, Any]]

_HALVED = (layers.Conv1D, layers.Conv2D, layers.DepthwiseConv2D, layers.SeparableConv2D)


class SplitStep:
    """Keras' own step, which can also add up micro-batches, take soft targets, and report the task's merit."""

    def __init__(self, network: Network, micro_batch_size: int | None, *, soft: bool, merit: bool) -> None:
        """With `soft`, batches hold targets, and the task's loss takes the place of the model's."""
        self._network = network
        self._model = network.model
        self._size = micro_batch_size
        self._soft = soft
        self.merit = keras.metrics.Mean(name=network.task.merit) if merit else None

    def __call__(self, data: Any) -> dict[str, Any]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        if self._size is None:
            gradients = self._gradients([x, y, weights], 1.0)
        else:
            gradients = self._accumulated(x, y, weights, self._size)
        if gradients:
            self._model.optimizer.apply(gradients, self._model.trainable_weights)
        return dict(self._model.get_metrics_result()) | ({self.merit.name: self.merit.result()} if self.merit else {})

    def _accumulated(self, x: Any, y: Any, weights: Any, size: int) -> list[Any]:
        count = tf.shape(x)[0]

        def add(start: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            micro = [None if part is None else part[start : start + size] for part in (x, y, weights)]
            gradients = self._gradients(micro, tf.cast(tf.shape(micro[0])[0] / count, tf.float32))
            return start + size, [tf.ensure_shape(a + b, a.shape) for a, b in zip(sums, gradients, strict=True)]

        zeros = [tf.zeros(weight.shape, weight.dtype) for weight in self._model.trainable_weights]
        return list(tf.while_loop(lambda start, _: start < count, add, (0, zeros), parallel_iterations=1)[1])

    def _gradients(self, batch: list[Any], share: Any) -> list[Any]:
        x, y, weights = batch
        model, compilation, count = self._model, self._network.compilation, tf.shape(x)[0]
        with tf.GradientTape() as tape:
            output = model(x, training=True)
            loss = self._soft_loss(y, output, weights) if self._soft else model.compute_loss(x, y, output, weights)
            scaled = model.optimizer.scale_loss(loss * share)
        next(metric for metric in model.metrics if metric.name == "loss").update_state(loss, sample_weight=count)
        model.compute_metrics(x, compilation.encode(y) if self._soft else y, output, weights)
        if self.merit is not None:
            targets = y if self._soft else compilation.decode(y)
            total = self._network.task.summed_merit(self._network.readout.scores(output), targets)
            self.merit.update_state(total / tf.cast(count, tf.float32), sample_weight=count)
        variables = [weight.value for weight in model.trainable_weights]
        return list(map(tf.convert_to_tensor, tape.gradient(scaled, variables, unconnected_gradients="zero")))

    def _soft_loss(self, targets: Any, output: Any, weights: Any) -> Any:
        readout = self._network.readout
        loss = readout.task.keras_loss(from_logits=not readout.probabilities, single_unit=readout.single_unit)
        penalties = [tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in self._model.losses]
        return tf.add_n([loss(targets[:, -readout.width :], output, weights), *penalties])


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


def gathering(step: Step, store: tf.Variable, prepare: Callable[[Any], Any]) -> Step:
    """For batches that hold indices into samples that are kept on the device."""

    def gathered(data: Any) -> dict[str, Any]:
        return step((prepare(store.sparse_read(data[0])), *data[1:]))

    return gathered


def in_half_precision(step: Step, model: keras.Model, *, float16: bool) -> Step:
    """Only while the step is traced, so that validation and the exported model stay in float32."""

    name = "mixed_float16" if float16 else "mixed_bfloat16"

    def halved(data: Any) -> dict[str, Any]:
        with _policy([layer for layer in parts(model) if type(layer) in _HALVED], name):
            return step(data)

    return halved


@contextmanager
def _policy(chosen: list[keras.Layer], name: str) -> Iterator[None]:
    before = [layer.dtype_policy for layer in chosen]
    try:
        for layer in chosen:
            layer.dtype_policy = name
        yield
    finally:
        for layer, policy in zip(chosen, before, strict=True):
            layer.dtype_policy = policy

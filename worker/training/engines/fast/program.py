"""A model with its traced training loop. Trials that differ only in values, such as the learning rate, share one."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.worker.contract import Arrays
from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.fast.dropout import Noise
from cnntune.worker.training.engines.fast.lowering import Forward, Speedups, dropout_layers
from cnntune.worker.training.engines.fast.updates import make_update
from cnntune.worker.training.engines.predictor import Predictor
from cnntune.worker.training.internals.tensorflow import next_on_this_thread
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.weights import load_weights, name_arrays, named_arrays, random_states

_MICRO_BATCH_SEED_STRIDE = 1 << 20
"""A micro-batch adds this times its first row to dropout's seed, so that it draws other masks than its neighbours."""


class Totals(NamedTuple):
    """Sums over the epoch so far."""

    steps: float
    samples: float
    loss: float
    merit: float
    input_wait: float


class Program:
    """A network, its optimizer's state, and a traced loop that takes any number of steps in one call.

    A batch is (samples, targets, shares), as `Feed.training` gives it. Where `device_samples` is not None, it holds
    indices into those in place of samples.
    """

    def __init__(
        self, network: Network, optimizer: keras.Optimizer, speedups: Speedups, device: Device, *, own_loss: bool
    ) -> None:
        """`own_loss` is false where the recipe replaces the loss that the model was compiled with."""
        self.network = network
        self.model = model = network.model
        self._compilation = network.compilation
        self._own_loss = self._compilation.loss if own_loss else None
        self.optimizer = optimizer
        self.speedups = speedups
        self._next_batch: Callable[[Any], Any] = next if device.is_gpu else next_on_this_thread
        self.dropouts = dropout_layers(model)
        lowered = partial(Forward(Speedups(onednn=device.onednn)).scored, network)
        self.predictor = Predictor(network, device, own_loss=own_loss, lowered=lowered)
        self._weights = [weight.value for weight in model.trainable_weights]
        self.update = make_update(optimizer, model.trainable_weights)
        self._totals = tf.Variable(np.zeros(len(Totals._fields)))
        self._traced: dict[Hashable, Any] = {}
        self._other_state = [*random_states(model), *self.update.variables]
        values = sum(variable.shape.num_elements() for variable in (*self._weights, *self._other_state))
        self.bytes = values * tf.float32.size

    def start_from(self, model: keras.Model) -> None:
        """Takes the first weights of another model of the same structure."""
        for own, other in zip(self.model.variables, model.variables, strict=True):
            own.value.assign(other.value, read_value=False)
        self.update.reset()

    def state(self) -> Arrays:
        return self.network.weights() | name_arrays("state", [variable.numpy() for variable in self._other_state])

    def restore(self, state: Arrays) -> None:
        load_weights(self.model, state)
        for variable, value in zip(self._other_state, named_arrays("state", state), strict=True):
            variable.assign(value, read_value=False)

    def begin_epoch(self) -> None:
        self._totals.assign(np.zeros(len(Totals._fields)), read_value=False)
        self.take_own_metrics()

    def take_own_metrics(self) -> dict[str, float]:
        """The metrics that the user compiled the model with, which then start again from nothing."""
        if not self._compilation.has_metrics:
            return {}
        return self._compilation.take_metrics()

    def totals(self) -> Totals:
        return Totals(*self._totals.numpy().tolist())

    def is_traced(self, batches: Any, device_samples: Any, micro_batch: int | None) -> bool:
        return _trace_key(batches, device_samples, micro_batch) in self._traced

    def run(
        self,
        batches: Any,
        device_samples: Any,
        settings: NDArray[np.float32],
        seed: NDArray[np.int64],
        micro_batch: int | None,
    ) -> None:
        """Takes a step for each row of `settings`, which holds the dropout rates and then the optimizer's values.

        `seed` is dropout's for the first step. `micro_batch` is None where batches are taken whole.
        """
        seed_tensor = tf.constant(seed)
        size = None if micro_batch is None else tf.constant(micro_batch)
        key = _trace_key(batches, device_samples, micro_batch)
        if key not in self._traced:
            any_steps = tf.TensorSpec([None, settings.shape[1]])
            loop = tf.function(self._loop, autograph=False)
            self._traced[key] = loop.get_concrete_function(batches, device_samples, any_steps, seed_tensor, size)
        self._traced[key](batches, device_samples, tf.constant(settings), seed_tensor, size)

    def _loop(self, batches: Any, device_samples: Any, settings: Any, seed: Any, micro_batch: Any) -> None:
        def step(index: Any) -> list[Any]:
            step_seed = seed
            if self.dropouts:
                step_seed = seed + tf.cast(index, tf.int64) * [0, 1]
            self._step(batches, device_samples, tf.unstack(tf.gather(settings, index)), step_seed, micro_batch)
            return [index + 1]

        steps = tf.shape(settings)[0]
        tf.while_loop(lambda index: index < steps, step, [0], parallel_iterations=1)

    def _step(self, batches: Any, device_samples: Any, settings: list[Any], seed: Any, micro_batch: Any) -> None:
        rates = settings[: len(self.dropouts)]
        update_settings = settings[len(self.dropouts) :]
        # A graph runs in no fixed order, so these dependencies put the two timestamps just around the wait for a batch.
        with tf.control_dependencies(update_settings[:1]):
            asked = tf.timestamp()
        with tf.control_dependencies([asked]):
            x, targets, shares = self._next_batch(batches)
        with tf.control_dependencies([x]):
            waited = tf.timestamp() - asked
        with tf.control_dependencies([waited]):
            batch = (_samples_of(x, device_samples), targets, shares)
        if micro_batch is None:
            results = self._compiled(self._gradients)(batch, seed, rates, None)
        else:
            results = self._accumulate(batch, seed, rates, micro_batch)
        loss, merit, *gradients = results
        count = tf.cast(tf.shape(shares)[0], tf.float32)
        # Nothing changes until every gradient exists, so a step that runs out of memory can be taken again.
        with tf.control_dependencies([tf.group(results)]):
            self.update.apply(gradients, update_settings)
            # In the order of `Totals`.
            sums = tf.stack([1.0, count, loss * count, merit, tf.cast(waited, tf.float32)])
            self._totals.assign_add(tf.cast(sums, tf.float64), read_value=False)

    def _compiled(self, function: Any) -> Any:
        if self.speedups.xla:
            return tf.function(function, jit_compile=True, autograph=False)
        return function

    def _gradients(self, batch: tuple[Any, ...], seed: Any, rates: list[Any], part: Any) -> list[Any]:
        """The loss, the merit and each weight's gradient. `part` is a micro-batch's fraction of its batch, or None."""
        x, targets, shares = batch
        noise = Noise(seed, self.dropouts, rates, xla=self.speedups.xla)
        with tf.GradientTape() as tape:
            output, scores = Forward(self.speedups, noise).scored(self.network, x)
            loss, source, gradient = self._loss(output, scores, targets, shares)
            # Backpropagation starts from each of `sources`, with the loss's gradient there.
            sources = [source]
            source_gradients = [gradient]
            if penalties := self.model.losses:
                penalty = tf.add_n([tf.reduce_sum(each) for each in penalties])
                if part is not None:
                    penalty *= part
                sources.append(penalty)
                source_gradients.append(tf.constant(1.0))
                loss += penalty
        gradients = tape.gradient(sources, self._weights, source_gradients, unconnected_gradients="zero")
        return [loss, self.network.task.summed_merit(scores, targets), *map(tf.convert_to_tensor, gradients)]

    def _loss(self, output: Any, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any, Any]:
        """The batch's loss; a tensor to take gradients from; and the loss's gradient there."""
        if self._compilation.has_metrics:
            self._compilation.update_metrics(targets, output)
        if self._own_loss is None:
            loss, gradient = self.network.task.loss(scores, targets, shares)
            return loss, scores, gradient
        weights = shares[:, 0] * tf.cast(tf.shape(shares)[0], tf.float32)
        loss = self._own_loss(self._compilation.encode(targets), output, weights)
        return loss, loss, tf.ones_like(loss)

    def _accumulate(self, batch: tuple[Any, ...], seed: Any, rates: list[Any], size: Any) -> list[Any]:
        """What `_gradients` gives, added up over micro-batches of `size`."""
        count = tf.shape(batch[0])[0]

        def add(start: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            micro = tuple(tensor[start : start + size] for tensor in batch)
            part = tf.cast(tf.shape(micro[0])[0] / count, tf.float32)
            micro_seed = seed + tf.cast(start, tf.int64) * [_MICRO_BATCH_SEED_STRIDE, 0]
            results = self._compiled(self._gradients)(micro, micro_seed, rates, part)
            return start + size, [tf.ensure_shape(a + b, a.shape) for a, b in zip(sums, results, strict=True)]

        zeros = [tf.zeros(()), tf.zeros(()), *(tf.zeros(weight.shape) for weight in self._weights)]
        _, sums = tf.while_loop(lambda start, _: start < count, add, (0, zeros), parallel_iterations=1)
        return list(sums)


def _samples_of(x: Any, device_samples: Any) -> Any:
    """A batch's samples, always from a new operation, so that a control dependency holds for them."""
    if device_samples is None:
        return tf.identity(x)
    return device_samples.sparse_read(x)


def _trace_key(batches: Any, device_samples: Any, micro_batch: int | None) -> Hashable:
    samples_spec = None
    if device_samples is not None:
        samples_spec = device_samples.shape, device_samples.dtype
    return batches.element_spec, samples_spec, micro_batch is None

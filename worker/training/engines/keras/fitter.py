"""A network made ready for `model.fit`: compiled, with its batches and its state. It is kept between attempts."""

import math
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.contract import Arrays, OutOfMemoryError
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.fast.updates import fixed_learning_rate, make_optimizer
from cnntune.worker.training.engines.keras.options import FitOptions
from cnntune.worker.training.engines.keras.steps import ScheduledRate, SplitStep, gathering, in_half_precision
from cnntune.worker.training.engines.predictor import Predictor
from cnntune.worker.training.engines.schedule import rate_factors
from cnntune.worker.training.lone_samples import has_lone_batch, pair_lone_samples
from cnntune.worker.training.sources.compilation import has_schedule
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import attributes
from cnntune.worker.training.sources.weights import load_weights, name_arrays, named_arrays, random_states

_FIRST_LOSS_SAMPLES = 8
"""Few, since the first loss only has to be of the right order of magnitude."""


class Fitter:
    """A network with all that `model.fit` needs for one trial and one set of options."""

    def __init__(self, network: Network, setup: TrialSetup, options: FitOptions) -> None:
        recipe, feed = setup.recipe, setup.feed
        self.network = network
        self.options = options
        self._model = model = network.model
        self._recipe = recipe
        self._feed = feed
        self.steps = math.ceil(feed.epoch_samples / options.batch_size)
        """In one epoch."""
        self._is_soft = recipe.softens_labels(feed.info)
        """Whether batches hold the task's targets, and the task's loss takes the place of the model's."""
        self.predictor = Predictor(network, feed.device, own_loss=not self._is_soft)
        if not network.compilation.is_compiled:
            self._compile()
        apply_options(model, options)
        if feed.device.onednn and has_lone_batch(feed.epoch_samples, options.batch_size):
            pair_lone_samples(model)
        if options.float16 and not isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            model.optimizer = keras.optimizers.LossScaleOptimizer(model.optimizer)
        self._device_samples = feed.device_samples(recipe)
        if "train_step" not in network.compilation.overridden and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self._first_rate = fixed_learning_rate(model.optimizer)
        optimizers = attributes(model, keras.Optimizer)
        self._own_rates = [(each, float(each.learning_rate)) for each in optimizers if not has_schedule(each)]
        self._rate: ScheduledRate | None = None
        if self._first_rate is not None and not recipe.schedule.is_constant:
            self._rate = ScheduledRate(model.optimizer, self.steps)
        self._split_step = self._make_split_step()
        self._wrap_train_step()
        with tf.device("/CPU:0"):
            self._epoch = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._waited = tf.Variable(0.0, dtype=tf.float64, trainable=False)
            self.batches = self._batches(setup.assignment.seed % 2**63)

    def trace(self) -> bool:
        """Traces ahead of `fit`, so that the profile can tell tracing from training. False if only a real step can."""
        self._model.make_train_function()
        if self.options.steps_per_execution > 1:
            with suppress(StopIteration):
                self._model.train_function(iter(self.batches.take(0)))
        return self.options.steps_per_execution > 1

    def first_loss(self) -> float:
        """The fresh model's loss on a few samples, or 0 if its own steps make that unknowable.

        The first loss that `fit` reports will not do: it is a mean over many steps, and may already have exploded.
        """
        network, feed = self.network, self._feed
        if network.compilation.overridden:
            return 0.0
        rows = feed.split.train[:_FIRST_LOSS_SAMPLES]
        output = network.look(feed.data.gather(rows))
        labels = feed.labels(rows)
        own_loss = network.compilation.loss
        if own_loss is None or self._is_soft:
            loss = feed.task.measure("loss", np.asarray(network.readout.scores(output)), labels)
        else:
            loss = float(np.mean(own_loss(network.compilation.encode(feed.task.targets(labels)), output)))
        penalty = sum(float(np.sum(each)) for each in self._model.losses)
        return max(loss + penalty, feed.ordinary_loss)

    def begin_epoch(self, epoch: int, rate_scale: float) -> None:
        """Sets the order of the batches and the learning rates for this epoch."""
        self._epoch.assign(epoch, read_value=False)
        if self._split_step is not None and self._split_step.merit is not None:
            self._split_step.merit.reset_state()
        if self._rate is not None and self._first_rate is not None:
            steps = np.arange(epoch * self.steps, (epoch + 1) * self.steps)
            factors = rate_factors(self._recipe.schedule, steps, self.steps, self._recipe.epochs)
            self._rate.begin_epoch(np.asarray(factors * rate_scale * self._first_rate, np.float32))

    def take_input_wait(self) -> float:
        """The seconds that steps have waited for their batches since the last call."""
        waited = float(self._waited.numpy())
        self._waited.assign(0.0, read_value=False)
        return waited

    def state(self) -> Arrays:
        return self.network.weights() | name_arrays("state", [variable.numpy() for variable in self._other_state()])

    def restore(self, state: Arrays, *, steps_taken: int) -> None:
        values = named_arrays("state", state)
        # Only this engine stores `eager`.
        if "eager" not in state:
            values = self._from_fast(values, steps_taken)
        if len(values) != len(self._other_state()):
            # A step of the user's own makes its optimizers' variables when it first runs.
            self._model.train_on_batch(*next(iter(self.batches)))
        load_weights(self._model, state)
        for variable, value in zip(self._other_state(), values, strict=True):
            variable.assign(value, read_value=False)

    def reset_learning_rates(self) -> None:
        """Puts this trial's own rates back, after a parent's checkpoint has overwritten them with the parent's."""
        for optimizer, rate in self._own_rates:
            optimizer.learning_rate = rate

    def _other_state(self) -> list[Any]:
        """The variables of a checkpoint besides the weights: seeds, optimizers' state, and the model's plain ones."""
        optimizers = attributes(self._model, keras.Optimizer)
        of_optimizers = [variable.value for optimizer in optimizers for variable in optimizer.variables]
        return [*random_states(self._model), *of_optimizers, *attributes(self._model, tf.Variable)]

    def _from_fast(self, values: list[Any], steps_taken: int) -> list[Any]:
        """Lays out the state that the `fast` engine stored as `_other_state` has it.

        Its fused optimizers store only each weight's slots. Keras' begin with the step count and the learning rate.
        """
        optimizer = self._model.optimizer
        seed_count = len(random_states(self._model))
        seeds, slots = values[:seed_count], values[seed_count:]
        if len(slots) == len(optimizer.variables):
            return values
        if getattr(optimizer, "amsgrad", False):
            # `fast` has (m, v, vhat) for each weight. Keras has (m, v) for each, and then every vhat.
            moments = [slot for index, slot in enumerate(slots) if index % 3 < 2]
            slots = moments + slots[2::3]
        return [*seeds, steps_taken, self._first_rate, *slots]

    def _compile(self) -> None:
        readout = self.network.readout
        loss = readout.task.keras_loss(from_logits=not readout.probabilities, single_unit=readout.single_unit)
        self._model.compile(make_optimizer(self._recipe.optimizer), loss)

    def _make_split_step(self) -> SplitStep | None:
        """The step that replaces the model's, or None where the model's own does all that is needed."""
        network, options = self.network, self.options
        if "train_step" in network.compilation.overridden:
            refuse_to_split(options)
            return None
        lacks_merit = network.task.merit not in network.compilation.metric_names
        if not (lacks_merit or self._is_soft or options.is_split):
            return None
        size = options.micro_batch_size if options.is_split else None
        return SplitStep(network, size, soft=self._is_soft, merit=lacks_merit)

    def _wrap_train_step(self) -> None:
        model = self._model
        step = self._split_step or model.train_step
        if self.options.half_precision:
            step = in_half_precision(step, model, float16=self.options.float16)
        if self._device_samples is not None:
            step = gathering(step, self._device_samples, self._prepare)
        if self._rate:
            step = self._rate.around(step)
        if step != model.train_step:
            model.train_step = step

    def _prepare(self, x: Any) -> Any:
        # Bytes cross to a GPU four times as fast as floats, and a graph of layers converts them itself.
        if self.network.whole is self.network.model:
            return tf.identity(x)
        return self.network.prepare(x)

    def _batches(self, seed: int) -> tf.data.Dataset:
        """The feed's batches in the form that the model was compiled for. Each adds its wait to `_waited`."""
        network, recipe = self.network, self._recipe

        def as_compiled(asked: Any, batch: tuple[Any, Any, Any]) -> tuple[Any, ...]:
            x, targets, shares = batch
            with tf.control_dependencies([self._waited.assign_add(tf.timestamp() - asked)]):
                # Indices into the device's samples pass through, and the step prepares those samples.
                x = self._prepare(x) if self._device_samples is None else tf.identity(x)
            y = targets if self._is_soft else network.compilation.encode(targets)
            if recipe.class_weights == "none":
                return x, y
            # A share is the sample's weight divided by the batch size, and Keras does that division itself.
            weights = shares[:, 0] * tf.cast(tf.shape(shares)[0], tf.float32)
            return x, y, weights

        plain = tf.autograph.experimental.do_not_convert
        # A zip asks its inputs in turn, so each time is taken just before its batch is waited for.
        times = tf.data.Dataset.range(self.steps).map(plain(lambda _: tf.timestamp()))
        epoch = self._feed.epoch(recipe, self.options.batch_size, seed, self._epoch)
        return tf.data.Dataset.zip(times, epoch).map(plain(as_compiled))


def apply_options(model: keras.Model, options: FitOptions) -> None:
    model.steps_per_execution = options.steps_per_execution
    model.run_eagerly = options.eager
    model.jit_compile = options.xla


def refuse_to_split(options: FitOptions) -> None:
    """For a model with its own `train_step`: raises OutOfMemoryError if the options ask for micro-batches."""
    if options.is_split:
        raise OutOfMemoryError(
            f"A batch of {options.batch_size} does not fit in memory, and the model's own `train_step` cannot be "
            "split into micro-batches. Lower the batch size."
        )

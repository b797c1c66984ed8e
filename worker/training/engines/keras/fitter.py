"""A network made ready for `model.fit`: compiled, with its batches and its state. It is kept between attempts."""

from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.contract import Arrays, OutOfMemoryError
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.fast.updates import make_optimizer
from cnntune.worker.training.engines.keras.options import FitOptions
from cnntune.worker.training.engines.keras.steps import ScheduledRate, SplitStep, gathering, in_half_precision
from cnntune.worker.training.engines.predictor import Predictor
from cnntune.worker.training.engines.schedule import rate_factors
from cnntune.worker.training.lone_samples import has_lone_batch, pair_lone_samples
from cnntune.worker.training.sources.compilation import has_schedule
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import attributes
from cnntune.worker.training.sources.weights import load_weights, name_arrays, named_arrays, random_states

_PROBED_SAMPLES = 8


class Fitter:
    def __init__(self, network: Network, setup: TrialSetup, options: FitOptions) -> None:
        self.network = network
        self.options = options
        self._model = model = network.model
        self._recipe, self._feed = recipe, feed = setup.recipe, setup.feed
        self.steps = -(-feed.epoch_samples // options.batch_size)
        self._is_soft = recipe.softens_labels(feed.info)
        self.predictor = Predictor(network, feed.device, own_loss=not self._is_soft)
        if not network.compilation.is_compiled:
            self._compile()
        apply_options(model, options)
        if feed.device.onednn and has_lone_batch(feed.epoch_samples, options.batch_size):
            pair_lone_samples(model)
        if options.float16 and not isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            model.optimizer = keras.optimizers.LossScaleOptimizer(model.optimizer)
        self._store = feed.store(recipe)
        if "train_step" not in network.compilation.overridden and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self._first_rate = None if has_schedule(model.optimizer) else float(model.optimizer.learning_rate)
        optimizers = attributes(model, keras.Optimizer)
        self._own_rates = [(each, float(each.learning_rate)) for each in optimizers if not has_schedule(each)]
        is_scheduled = self._first_rate is not None and not recipe.schedule.is_constant
        self._rate = ScheduledRate(model.optimizer, self.steps) if is_scheduled else None
        self._own_step = self._extend_step()
        with tf.device("/CPU:0"):
            self._epoch = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._waited = tf.Variable(0.0, dtype=tf.float64, trainable=False)
            self.batches = self._batches(setup.assignment.seed % 2**63)

    def trace(self) -> bool:
        """Ahead of `fit`, so that the profile can tell it from training. False if only a real step traces."""
        self._model.make_train_function()
        if self.options.steps_per_execution > 1:
            with suppress(StopIteration):
                self._model.train_function(iter(self.batches.take(0)))
        return self.options.steps_per_execution > 1

    def first_loss(self) -> float:
        """That of the fresh model on a few samples, since the first call of `fit` may already end in an explosion."""
        loss, feed = self.network.compilation.loss, self._feed
        if self.network.compilation.overridden:
            return 0.0
        rows = feed.split.train[:_PROBED_SAMPLES]
        output, labels = self.network.look(feed.data.gather(rows)), feed.labels(rows)
        if loss is None or self._is_soft:
            value = feed.task.measure("loss", np.asarray(self.network.readout.scores(output)), labels)
        else:
            value = float(np.mean(loss(self.network.compilation.encode(feed.task.targets(labels)), output)))
        return max(value + sum(float(np.sum(penalty)) for penalty in self._model.losses), feed.ordinary_loss)

    def begin_epoch(self, epoch: int, rate_scale: float) -> None:
        self._epoch.assign(epoch, read_value=False)
        if self._own_step is not None and self._own_step.merit is not None:
            self._own_step.merit.reset_state()
        if self._rate is not None and self._first_rate is not None:
            steps = np.arange(epoch * self.steps, (epoch + 1) * self.steps)
            factors = rate_factors(self._recipe.schedule, steps, self.steps, self._recipe.epochs)
            self._rate.begin_epoch(np.asarray(factors * rate_scale * self._first_rate, np.float32))

    def take_input_wait(self) -> float:
        waited = float(self._waited.numpy())
        self._waited.assign(0.0, read_value=False)
        return waited

    def state(self) -> Arrays:
        return self.network.weights() | name_arrays("state", [variable.numpy() for variable in self._other_state()])

    def restore(self, state: Arrays, *, steps_taken: int) -> None:
        values = named_arrays("state", state)
        if "eager" not in state:
            values = self._from_fast(values, steps_taken)
        if len(values) != len(self._other_state()):
            # A step of the user's own makes its optimizers' variables when it first runs.
            self._model.train_on_batch(*next(iter(self.batches)))
        load_weights(self._model, state)
        for variable, value in zip(self._other_state(), values, strict=True):
            variable.assign(value, read_value=False)

    def take_own_rate(self) -> None:
        """An optimizer's state holds its learning rate, so a parent's checkpoint brings the parent's."""
        for optimizer, rate in self._own_rates:
            optimizer.learning_rate = rate

    def _other_state(self) -> list[Any]:
        optimizers = attributes(self._model, keras.Optimizer)
        ours = [variable.value for optimizer in optimizers for variable in optimizer.variables]
        return [*random_states(self._model), *ours, *attributes(self._model, tf.Variable)]

    def _from_fast(self, values: list[Any], steps_taken: int) -> list[Any]:
        """Its fused optimizers keep only each weight's moments, side by side."""
        seeds, optimizer = len(random_states(self._model)), self._model.optimizer
        slots = values[seeds:]
        if len(slots) == len(optimizer.variables):
            return values
        if getattr(optimizer, "amsgrad", False):
            slots = [slot for index, slot in enumerate(slots) if index % 3 < 2] + slots[2::3]
        return [*values[:seeds], steps_taken, self._first_rate, *slots]

    def _compile(self) -> None:
        readout = self.network.readout
        loss = readout.task.keras_loss(from_logits=not readout.probabilities, single_unit=readout.single_unit)
        self._model.compile(make_optimizer(self._recipe.optimizer), loss)

    def _extend_step(self) -> SplitStep | None:
        network, model, options = self.network, self._model, self.options
        compilation, own_step = network.compilation, None
        if "train_step" in compilation.overridden:
            refuse_to_split(options)
        elif (merit := network.task.merit not in compilation.metric_names) or self._is_soft or options.is_split:
            size = options.micro_batch_size if options.is_split else None
            own_step = SplitStep(network, size, soft=self._is_soft, merit=merit)
        step = own_step or model.train_step
        step = in_half_precision(step, model, float16=options.float16) if options.half_precision else step
        step = step if self._store is None else gathering(step, self._store, self._prepare)
        step = self._rate.around(step) if self._rate else step
        if step != model.train_step:
            model.train_step = step
        return own_step

    def _prepare(self, x: Any) -> Any:
        # Bytes cross to a GPU four times as fast as floats, and a graph of layers converts them itself.
        return tf.identity(x) if self.network.whole is self.network.model else self.network.prepare(x)

    def _batches(self, seed: int) -> tf.data.Dataset:
        network, recipe = self.network, self._recipe

        def as_compiled(asked: Any, batch: tuple[Any, Any, Any]) -> tuple[Any, ...]:
            x, targets, shares = batch
            with tf.control_dependencies([self._waited.assign_add(tf.timestamp() - asked)]):
                x = self._prepare(x) if self._store is None else tf.identity(x)
            y = targets if self._is_soft else network.compilation.encode(targets)
            weights = shares[:, 0] * tf.cast(tf.shape(shares)[0], tf.float32)
            return (x, y) if recipe.class_weights == "none" else (x, y, weights)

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
    if options.is_split:
        raise OutOfMemoryError(
            f"A batch of {options.batch_size} does not fit in memory, and the model's own `train_step` cannot be "
            "split into micro-batches. Lower the batch size."
        )

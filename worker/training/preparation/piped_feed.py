"""A feed whose samples go through the user's pipeline."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.preparation.pipeline import Pipeline, raw_labels, refusal
from cnntune.worker.training.preparation.sets import DerivedSet, evenly_spaced
from cnntune.worker.training.tasks.base import Array

_MEASURED_SAMPLES = 128
"""What the pipeline makes is measured on at most this many samples. More would be more exact, and slower."""
_BLOCK_VALUES = 400_000
"""Samples are fetched in blocks of about this many values, to spread the cost of a fetch, and handed on singly."""
_BATCHES_AHEAD = 4
"""How many batches are prefetched. More would smooth out a pipeline's pauses, and take more memory."""
_SEEDS_PER_EPOCH = 1 << 32
"""A `Feed` puts the epoch's number into the upper 32 bits of the second half of its seed."""
_LONGEST_EPOCH = 100
"""In passes over the samples. A pipeline that gives more is taken never to end."""
_BLENDED = "training.pipeline gives a class number that is not whole. Make the labels one-hot before blending them."
_plain_python = tf.autograph.experimental.do_not_convert


class PipedFeed(Feed):
    """A feed that passes the samples of another through the user's pipeline.

    The user's function is called once for training. Each epoch is a new pass, in a new order, over what it returned.
    """

    def __init__(self, raw: Feed, pipeline: Pipeline, threads: int) -> None:
        self.pipeline = pipeline
        self._raw = raw
        self._threads = threads
        partition, packed = raw.partition, raw.data
        # These come from the search's own split, so that every fold and the refit get the same statistics.
        train = packed.split(partition.validation, partition.test, partition.seed).train
        self.measured_rows = evenly_spaced(train, _MEASURED_SAMPLES)
        info = pipeline.info(packed.gather(self.measured_rows), packed.y[self.measured_rows])
        with tf.device("/CPU:0"):
            # Variables, so that one dataset serves every epoch.
            self._seed = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
            self._epoch = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._labels = tf.constant(raw_labels(packed.y, raw.info))
        self._for_training = pipeline(self._shuffled(), training=True, epoch=self._epoch)
        self._for_validation: tf.data.Dataset | None = None
        made = DerivedSet(packed, info, self._prepared, (pipeline.identity, info.mean, info.variance))
        super().__init__(partition, raw.device, made=(made, raw.split))

    @property
    def epoch_samples(self) -> int:
        return self._length

    @cached_property
    def has_target_rows(self) -> bool:
        """Whether the pipeline gives a class as a row, one-hot or blended, in place of a number.

        The first read also checks the pipeline's first training sample.
        """
        with self.pipeline.explained(), tf.device("/CPU:0"):
            x, y = next(iter(self._for_training), (None, None))
        if x is None or y is None:
            raise refusal("It gives no samples for training.")
        if x.shape != self.info.shape or math.prod(y.shape) not in (self.info.outputs, self._label_size):
            raise refusal(
                f"For training it gives a sample of shape {tuple(x.shape)} with a label of shape {tuple(y.shape)}, but "
                f"for validation samples of shape {self.info.shape}. Give single samples of that one shape: cnntune "
                "makes the batches."
            )
        return self.info.rules.is_exclusive and math.prod(y.shape) > 1

    @property
    def _label_size(self) -> int:
        return 1 if self.info.rules.is_exclusive else self.info.outputs

    @cached_property
    def _length(self) -> int:
        """The samples in one epoch. An endless pipeline gives as many as the training side has."""
        _ = self.has_target_rows  # Reading it checks the pipeline.
        length = int(self._for_training.cardinality())
        if length == tf.data.INFINITE_CARDINALITY:
            return len(self.split.train)
        if length == tf.data.UNKNOWN_CARDINALITY:
            # A pipeline that filters has to be counted.
            most = _LONGEST_EPOCH * len(self.split.train)
            with self.pipeline.explained(), tf.device("/CPU:0"):
                length = int(self._for_training.take(most).reduce(np.int64(0), _plain_python(lambda n, _: n + 1)))
            if length == most:
                return len(self.split.train)
        return length

    def _prepared(self, rows: Array) -> Array:
        return self.pipeline.prepare(self._raw.data.gather(rows), self._raw.data.y[rows])

    def _single_samples(self, order: Any, seed: Any) -> tf.data.Dataset:
        """The packed samples at the indices `order`, with their labels, as the user's function gets them."""
        size = max(_BLOCK_VALUES // math.prod(self._raw.info.shape), 1)

        def block(number: Any) -> tuple[Any, Any]:
            rows = order[number * size : (number + 1) * size]
            block_seed = None if seed is None else seed + tf.stack([0, number + 1])
            x = self._raw.gather(rows, block_seed)
            return tf.cast(x, tf.float32), tf.gather(self._labels, rows)

        blocks = (tf.size(order, tf.int64) + size - 1) // size
        return tf.data.Dataset.range(blocks).map(_plain_python(block)).unbatch()

    def _shuffled(self) -> tf.data.Dataset:
        """The training samples. Each pass reads `_seed` as it starts, and so has an order of its own."""
        train = self._raw.split.train

        def one_pass(_: Any) -> tf.data.Dataset:
            seed = self._seed.read_value()
            return self._single_samples(tf.random.experimental.stateless_shuffle(train.astype(np.int64), seed), seed)

        with tf.device("/CPU:0"):
            samples = tf.data.Dataset.range(1).flat_map(_plain_python(one_pass))
            return samples.apply(tf.data.experimental.assert_cardinality(len(train)))

    def _plain(self, indices: Array, batch_size: int) -> tf.data.Dataset:
        is_validation = np.array_equal(indices, self.split.validation)
        made = self._for_validation if is_validation else None
        if made is None:
            samples = self._single_samples(tf.constant(indices, tf.int64), None)
            made = self.pipeline(samples.apply(tf.data.experimental.assert_cardinality(len(indices))), training=False)
            if is_validation:
                self._for_validation = made
        # A filter may drop samples that `Pipeline.prepare` never saw. That would pair the rest with the wrong labels.
        whole = made.apply(tf.data.experimental.assert_cardinality(len(indices))).batch(batch_size)
        return whole.map(_plain_python(lambda x, _: self._as_floats(x))).prefetch(_BATCHES_AHEAD)

    def _training_pipeline(self, values: dict[str, Any], *, as_indices: bool) -> Any:
        # Fill both cached properties first: they run the user's pipeline, which cannot be done during tracing.
        _ = self.has_target_rows, self._length
        return super()._training_pipeline(values, as_indices=as_indices)

    def _training_set(self, as_indices: bool, values: dict[str, Any]) -> tf.data.Dataset:
        seed = tf.ensure_shape(values["seed"], [2])

        def batch(step: Any, pair: tuple[Any, Any]) -> tuple[Any, Any, Any]:
            x = self._as_floats(pair[0])
            targets = self._targets(pair[1])
            weights = tf.ones_like(targets[:, :1])
            if self.info.rules.is_exclusive:
                weights = tf.linalg.matvec(targets, values["class_weights"])[:, None]
            targets = self._smoothed(targets, values["smoothing"])
            step_seed = seed + tf.stack([0, step + 1])
            augmented, targets, weights = self._augmented(values["augmentation"], step_seed, (x, targets, weights))
            return augmented, targets, weights / tf.cast(tf.shape(x)[0], tf.float32)

        # The batch size is made to depend on both assignments, so that they run before the pass starts.
        with tf.control_dependencies([self._seed.assign(seed), self._epoch.assign(seed[1] // _SEEDS_PER_EPOCH)]):
            size = tf.identity(values["batch_size"])
        batches = self._one_epoch.batch(size).enumerate().skip(values["first_step"]).map(_plain_python(batch))
        return batches.prefetch(_BATCHES_AHEAD).with_options(self._options())

    @cached_property
    def _one_epoch(self) -> tf.data.Dataset:
        with tf.init_scope(), tf.device("/CPU:0"):
            if int(self._for_training.cardinality()) == self._length:
                return self._for_training
            return self._for_training.repeat().take(self._length)

    def _options(self) -> tf.data.Options:
        options = super()._options()
        options.threading.private_threadpool_size = max(self._threads, options.threading.private_threadpool_size)
        return options

    def _as_floats(self, x: Any) -> Any:
        return tf.ensure_shape(tf.cast(x, tf.float32), [None, *self.info.shape])

    def _targets(self, y: Any) -> Any:
        """What the loss is given for a batch of the pipeline's labels."""
        if not self.info.rules.is_exclusive or self.has_target_rows:
            rows = tf.cast(tf.reshape(y, [-1, self.info.outputs]), tf.float64)
            return tf.cast((rows - self.task.offset) / self.task.scale, tf.float32)
        numbers = tf.cast(tf.reshape(y, [-1]), tf.float32)
        if self.info.outputs == 2:
            # With two classes, a blend of the numbers 0 and 1 is a valid label.
            return tf.stack([1 - numbers, numbers], 1)
        with tf.control_dependencies([tf.debugging.assert_equal(numbers, tf.round(numbers), _BLENDED)]):
            return tf.one_hot(tf.cast(numbers, tf.int32), self.info.outputs)

    def _smoothed(self, targets: Any, smoothing: Any) -> Any:
        # A tag is a choice between yes and no.
        choices = self.info.outputs if self.info.rules.is_exclusive else 2
        return targets * (1 - smoothing) + smoothing / choices

"""The `tf.data` input: it shuffles indices, gathers whole batches and prefetches them.

A training batch is (samples, targets, shares). A sample's share is its class weight divided by the size of its batch.
An epoch's seed is the pair (the trial's seed, the epoch times 2^32). Each block of batches adds to the second number.
"""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.splits import Split
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.training.data.augmentation import Augmenter, strengths
from cnntune.worker.training.data.partition import Partition
from cnntune.worker.training.device import Device
from cnntune.worker.training.tasks import task_for

RESIDENT_BYTES = 256 << 20
"""A set up to this size is copied into a tensor. A larger one streams from its files."""
_BLOCK_VALUES = 400_000
"""Small batches are gathered and augmented several at a time, up to this many values."""
_GPU_INPUT_THREADS = 4
"""A GPU leaves the cores free for the input. On a CPU, the steps need them, and the input gets one thread."""
_BLOCKS_AHEAD = 2
_KEPT_VALIDATION_BYTES = 16 << 20
"""Validation samples up to this size are kept as ready batches, since every epoch reads them."""
_EPOCH_SEED_STRIDE = 1 << 32


def window_rows(samples: NDArray[Any], windows: int) -> NDArray[Any]:
    """The rows of these samples, where each sample is `windows` rows in a run."""
    return np.ravel(samples[:, None] * windows + np.arange(windows))


class Feed:
    """The batches of one partition of a data set. Its pipelines are traced once, and then serve every trial."""

    windows = 1
    """How many of its rows, one after the other, stand for one packed sample."""

    def __init__(
        self,
        partition: Partition,
        device: Device,
        sibling: "Feed | None" = None,
        made: tuple[PackedSet, Split] | None = None,
    ) -> None:
        """`sibling` is a feed for another partition of the same samples, whose copy of them this feed shares.

        `made` is the data and the split that a preparation has made, to be read in place of the partition's own.
        """
        data, self.split = made or partition.open()
        self.partition = partition
        self.data = data
        self.info = data.info
        self.task = task_for(data.info)
        self.device = device
        self._sibling = sibling
        self._is_resident = data.offsets is None and 0 < data.nbytes <= RESIDENT_BYTES
        self.made_bytes = data.nbytes if made else 0
        """The size of the samples that a preparation has made for it. They stay in memory as long as it does."""
        self._validation_batches: dict[int, list[Any]] = {}
        self._pipelines: dict[Any, Any] = {}
        with tf.device("/CPU:0"):
            self._y = tf.constant(self.labels(slice(None)))
            self._train = tf.constant(self.split.train, tf.int64)

    @property
    def epoch_samples(self) -> int:
        return len(self.split.train)

    def rows_of(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Its rows for the packed samples at these indices."""
        if self.windows == 1:
            return samples
        return window_rows(samples, self.windows)

    def labels(self, indices: Any) -> NDArray[Any]:
        return self.task.labels(self.data.y[indices])

    @cached_property
    def ordinary_loss(self) -> float:
        return self.task.ordinary_loss(self.data.y)

    def class_weights(self, recipe: Recipe) -> NDArray[np.float32]:
        return self.task.class_weights(recipe, self.labels(self.split.train))

    def training(self, recipe: Recipe, batch_size: int, seed: int, epoch: int, first_step: int = 0) -> Any:
        """An iterator over one epoch: samples, targets, and each sample's share of its batch's loss."""
        values = self._training_values(recipe, batch_size, seed, epoch, first_step)
        pipeline = self._training_pipeline(values, as_indices=self._gives_indices(recipe))
        with tf.device("/CPU:0"):
            # Not `prefetch_to_device`, which traces six functions on each call, and keeps them.
            return iter(pipeline(_as_tensors(values)))

    def epoch(self, recipe: Recipe, batch_size: int, seed: int, number: tf.Variable) -> tf.data.Dataset:
        """The batches of `training`, for `fit`. Each pass over them is the epoch that `number` then holds."""
        values = self._training_values(recipe, batch_size, seed, epoch=0, first_step=0)
        pipeline = self._training_pipeline(values, as_indices=self._gives_indices(recipe))

        def batches(_: Any) -> Any:
            return pipeline(_as_tensors(values) | {"seed": tf.stack([seed, number * _EPOCH_SEED_STRIDE])})

        # Inside `flat_map`, `number` is read again at the start of each pass.
        return (
            tf.data.Dataset.range(1)
            .flat_map(tf.autograph.experimental.do_not_convert(batches))
            .apply(tf.data.experimental.assert_cardinality(_divide_up(self.epoch_samples, batch_size)))
            .with_options(self._options())
        )

    def labelled(self, indices: NDArray[Any], batch_size: int) -> tf.data.Dataset:
        """Unchanged samples with their labels, in order."""
        with tf.device("/CPU:0"):
            labels = tf.data.Dataset.from_tensor_slices(self.labels(indices)).batch(batch_size)
            return tf.data.Dataset.zip(self._plain(indices, batch_size), labels)

    def is_traced(self, recipe: Recipe) -> bool:
        """Whether `training` has a pipeline for this recipe already."""
        return (tuple(strengths(recipe.augmentation)), self._gives_indices(recipe)) in self._pipelines

    def samples(self, indices: NDArray[Any], batch_size: int) -> Iterable[Any]:
        """Unchanged samples, in order."""
        size = len(indices) * math.prod(self.info.shape) * self.data.dtype.itemsize
        if indices is not self.split.validation or size > _KEPT_VALIDATION_BYTES:
            return self._samples(indices, batch_size)
        if batch_size not in self._validation_batches:
            self._validation_batches[batch_size] = list(self._samples(indices, batch_size))
        return self._validation_batches[batch_size]

    def _samples(self, indices: NDArray[Any], batch_size: int) -> Iterable[Any]:
        with tf.device("/CPU:0"):
            iterator = iter(self._plain(indices, batch_size))
        return (next(iterator) for _ in range(0, len(indices), batch_size))

    def device_samples(self, recipe: Recipe) -> Any:
        """All samples on the GPU, or None if they are not kept there. If they are, batches hold indices into them."""
        if self.device.is_gpu and self._is_resident and not strengths(recipe.augmentation):
            return self._x_on_device
        return None

    def _gives_indices(self, recipe: Recipe) -> bool:
        return self.device_samples(recipe) is not None

    @cached_property
    def _x(self) -> Any:
        """The resident samples. They are made on first use, since a backbone's trial decodes only those it needs."""
        if self._sibling:
            return self._sibling._x
        with tf.init_scope(), tf.device("/CPU:0"):
            return tf.constant(self.data.x)

    @cached_property
    def _x_on_device(self) -> Any:
        """A variable, since only the gather from one has a GPU kernel for bytes."""
        if self._sibling:
            return self._sibling._x_on_device
        with tf.device(self.device.path), tf.init_scope():
            return tf.Variable(self._x, trainable=False)

    def _training_values(
        self, recipe: Recipe, batch_size: int, seed: int, epoch: int, first_step: int
    ) -> dict[str, Any]:
        """The arguments of a training pipeline: all that may differ between the trials and epochs that share it."""
        return {
            "seed": np.array([seed, epoch * _EPOCH_SEED_STRIDE], np.int64),
            "batch_size": np.int64(batch_size),
            "first_step": np.int64(first_step),
            "smoothing": np.float32(recipe.label_smoothing),
            "class_weights": self.class_weights(recipe),
            "augmentation": {name: np.float32(value) for name, value in strengths(recipe.augmentation).items()},
        }

    def _training_pipeline(self, values: dict[str, Any], *, as_indices: bool) -> Any:
        key = tuple(values["augmentation"]), as_indices
        return self._pipeline(key, partial(self._training_set, as_indices), values)

    def _plain(self, indices: NDArray[Any], batch_size: int) -> tf.data.Dataset:
        """The samples at these indices, unchanged and in order."""
        values = {"indices": indices.astype(np.int64), "batch_size": np.int64(batch_size)}
        pipeline = self._pipeline(None, self._plain_set, values)
        return pipeline(_as_tensors(values))

    def _pipeline(self, key: Any, make: Any, values: dict[str, Any]) -> Any:
        """`make`, a function from such values to a data set, traced once for each key."""
        if key not in self._pipelines:
            signature = tf.nest.map_structure(lambda value: tf.TensorSpec([None] * value.ndim, value.dtype), values)
            with tf.device("/CPU:0"):
                self._pipelines[key] = tf.function(make, autograph=False).get_concrete_function(signature)
        return self._pipelines[key]

    def _training_set(self, as_indices: bool, values: dict[str, Any]) -> tf.data.Dataset:
        """One epoch from `first_step` on. It is made in blocks of several batches, which are then cut apart."""
        batch_size = values["batch_size"]
        seed = tf.ensure_shape(values["seed"], [2])
        count = len(self.split.train)
        order = tf.random.experimental.stateless_shuffle(self._train, seed)
        block_steps = tf.maximum(_BLOCK_VALUES // (batch_size * math.prod(self.info.shape)), 1)
        block_size = batch_size * block_steps

        def block(number: Any) -> tuple[Any, Any, Any]:
            positions = tf.range(number * block_size, tf.minimum((number + 1) * block_size, count))
            indices = tf.gather(order, positions)
            block_seed = seed + tf.stack([0, number + 1])
            x = indices if as_indices else self.gather(indices, block_seed)
            labels = tf.gather(self._y, indices)
            targets = self.task.targets(labels, values["smoothing"])
            weights = self.task.sample_weights(labels, values["class_weights"])
            x, targets, weights = self._augmented(values["augmentation"], block_seed, (x, targets, weights))
            # The epoch's last batch may be smaller than the others.
            batch_starts = positions // batch_size * batch_size
            batch_sizes = tf.minimum(batch_size, count - batch_starts)
            return x, targets, weights / tf.cast(batch_sizes, tf.float32)[:, None]

        blocks = self._prefetched(values["first_step"] // block_steps, _divide_up(count, block_size), block)
        return blocks.rebatch(batch_size).skip(values["first_step"] % block_steps).with_options(self._options())

    def _augmented(self, strength: dict[str, Any], seed: Any, batch: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        if not strength:
            return batch
        is_image = len(self.info.shape) == 3 and self.info.kind != "audio"
        return Augmenter(strength, seed, is_image=is_image)(*batch)

    def _plain_set(self, values: dict[str, Any]) -> tf.data.Dataset:
        size = values["batch_size"]
        indices = values["indices"]

        def batch(step: Any) -> Any:
            return self.gather(indices[step * size : (step + 1) * size], None)

        steps = _divide_up(tf.size(indices, tf.int64), size)
        return self._prefetched(0, steps, batch).with_options(self._options())

    def _prefetched(self, first: Any, stop: Any, make: Any) -> tf.data.Dataset:
        """`make(number)` for each number from `first` up to `stop`, made ahead of its use."""
        make = tf.autograph.experimental.do_not_convert(make)
        calls = _GPU_INPUT_THREADS if self.device.is_gpu else None
        return tf.data.Dataset.range(first, stop).map(make, num_parallel_calls=calls).prefetch(_BLOCKS_AHEAD)

    def _options(self) -> tf.data.Options:
        options = tf.data.Options()
        # Tuning and rewriting a pipeline take longer than a short epoch's input does.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        # A step blocks its own thread while it waits for a batch, so the input needs threads of its own.
        options.threading.private_threadpool_size = _GPU_INPUT_THREADS if self.device.is_gpu else 1
        return options

    def gather(self, indices: Any, seed: Any) -> Any:
        """The samples at these indices, inside a graph. With a `seed`, each sequence gives a random window."""
        if self._is_resident:
            return tf.gather(self._x, indices)
        data = self.data

        def read(rows: NDArray[Any], entropy: NDArray[Any] | None = None) -> NDArray[Any]:
            random = None
            if entropy is not None and data.offsets is not None:
                random = np.random.default_rng(entropy)
            return data.gather(rows, random)

        arguments = [indices]
        if seed is not None:
            arguments.append(seed)
        x = tf.numpy_function(read, arguments, data.dtype, stateful=False)
        return tf.ensure_shape(x, [None, *self.info.shape])


def _as_tensors(values: dict[str, Any]) -> Any:
    return tf.nest.map_structure(tf.constant, values)


def _divide_up(dividend: Any, divisor: Any) -> Any:
    """The quotient, rounded up, of whole numbers or of tensors of them."""
    return (dividend + divisor - 1) // divisor

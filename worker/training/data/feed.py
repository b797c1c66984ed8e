"""The `tf.data` input: it shuffles indices, gathers whole batches and prefetches them."""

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
"""A set up to this size is copied into a tensor. A larger one streams from its memory map."""
_BLOCK_VALUES = 400_000
"""Small batches are gathered and augmented several at a time, up to this many values."""
_GPU_INPUT_THREADS = 4
_KEPT_VALIDATION_BYTES = 16 << 20


def window_rows(samples: NDArray[Any], windows: int) -> NDArray[Any]:
    return np.ravel(samples[:, None] * windows + np.arange(windows))


class Feed:
    """One view of a data set. Its pipelines are traced once, and then serve every trial."""

    windows = 1
    """How many of its rows, one after the other, stand for one packed sample."""

    def __init__(
        self,
        partition: Partition,
        device: Device,
        sibling: "Feed | None" = None,
        made: tuple[PackedSet, Split] | None = None,
    ) -> None:
        """`sibling` is another view of the same data set, whose copy of the samples it shares.

        `made` is what a preparation has made of the view.
        """
        data, self.split = made or partition.open()
        self.partition, self.data = partition, data
        self.info = data.info
        self.task = task_for(data.info)
        self.device = device
        self._sibling = sibling
        self._is_resident = data.offsets is None and 0 < data.x.nbytes <= RESIDENT_BYTES
        self._validation: dict[int, list[Any]] = {}
        self._pipelines: dict[Any, Any] = {}
        with tf.device("/CPU:0"):
            self._x: Any = sibling._x if sibling else tf.constant(data.x) if self._is_resident else None
            self._y = tf.constant(self.labels(slice(None)))
            self._train = tf.constant(self.split.train, tf.int64)

    @property
    def epoch_samples(self) -> int:
        return len(self.split.train)

    def rows_of(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Its rows for the packed samples at these indices."""
        return samples if self.windows == 1 else window_rows(samples, self.windows)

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
        return self._iterate(self._training_pipeline(values, as_indices=self.store(recipe) is not None), values)

    def epoch(self, recipe: Recipe, batch_size: int, seed: int, number: tf.Variable) -> tf.data.Dataset:
        """The same batches, for `fit`: each pass over it is the epoch that `number` then holds."""
        values = self._training_values(recipe, batch_size, seed, 0, 0)
        pipeline = self._training_pipeline(values, as_indices=self.store(recipe) is not None)

        def batches(_: Any) -> Any:
            return pipeline(tf.nest.map_structure(tf.constant, values) | {"seed": tf.stack([seed, number * (1 << 32)])})

        steps = tf.data.experimental.assert_cardinality(-(-self.epoch_samples // batch_size))
        return (
            tf.data.Dataset.range(1)
            .flat_map(tf.autograph.experimental.do_not_convert(batches))
            .apply(steps)
            .with_options(self._options())
        )

    def labelled(self, indices: NDArray[Any], batch_size: int) -> tf.data.Dataset:
        """Unchanged samples with their labels, in order."""
        with tf.device("/CPU:0"):
            labels = tf.data.Dataset.from_tensor_slices(self.labels(indices)).batch(batch_size)
            return tf.data.Dataset.zip(self._plain(indices, batch_size), labels)

    def is_traced(self, recipe: Recipe) -> bool:
        return (tuple(strengths(recipe.augmentation)), self.store(recipe) is not None) in self._pipelines

    def samples(self, indices: NDArray[Any], batch_size: int) -> Iterable[Any]:
        """Unchanged samples, in order."""
        size = len(indices) * math.prod(self.info.shape) * self.data.x.itemsize
        if indices is not self.split.validation or size > _KEPT_VALIDATION_BYTES:
            return self._samples(indices, batch_size)
        if batch_size not in self._validation:
            self._validation[batch_size] = list(self._samples(indices, batch_size))
        return self._validation[batch_size]

    def _samples(self, indices: NDArray[Any], batch_size: int) -> Iterable[Any]:
        with tf.device("/CPU:0"):
            iterator = iter(self._plain(indices, batch_size))
        return (next(iterator) for _ in range(0, len(indices), batch_size))

    def store(self, recipe: Recipe) -> Any:
        """The samples on the GPU, if they are kept there. Batches then hold indices in place of samples."""
        is_kept = self.device.is_gpu and self._is_resident and not strengths(recipe.augmentation)
        return self._x_on_device if is_kept else None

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
        return {
            "seed": np.array([seed, epoch << 32], np.int64),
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
        values = {"indices": indices.astype(np.int64), "batch_size": np.int64(batch_size)}
        return self._pipeline(None, self._plain_set, values)(tf.nest.map_structure(tf.constant, values))

    def _pipeline(self, key: Any, make: Any, values: dict[str, Any]) -> Any:
        if key not in self._pipelines:
            signature = tf.nest.map_structure(lambda value: tf.TensorSpec([None] * value.ndim, value.dtype), values)
            with tf.device("/CPU:0"):
                self._pipelines[key] = tf.function(make, autograph=False).get_concrete_function(signature)
        return self._pipelines[key]

    def _iterate(self, pipeline: Any, values: dict[str, Any]) -> Any:
        with tf.device("/CPU:0"):
            # Not `prefetch_to_device`, which traces six functions on each call, and keeps them.
            return iter(pipeline(tf.nest.map_structure(tf.constant, values)))

    def _training_set(self, as_indices: bool, values: dict[str, Any]) -> tf.data.Dataset:
        size, seed, count = values["batch_size"], tf.ensure_shape(values["seed"], [2]), len(self.split.train)
        order = tf.random.experimental.stateless_shuffle(self._train, seed)
        block_steps = tf.maximum(_BLOCK_VALUES // (size * math.prod(self.info.shape)), 1)
        block_size = size * block_steps

        def block(number: Any) -> tuple[Any, Any, Any]:
            positions = tf.range(number * block_size, tf.minimum((number + 1) * block_size, count))
            indices, block_seed = tf.gather(order, positions), seed + tf.stack([0, number + 1])
            x = indices if as_indices else self.gather(indices, block_seed)
            labels = tf.gather(self._y, indices)
            targets = self.task.targets(labels, values["smoothing"])
            weights = self.task.sample_weights(labels, values["class_weights"])
            x, targets, weights = self._augmented(values["augmentation"], block_seed, (x, targets, weights))
            batch_sizes = tf.minimum(size, count - positions // size * size)
            return x, targets, weights / tf.cast(batch_sizes, tf.float32)[:, None]

        blocks = self._prefetched(values["first_step"] // block_steps, -(-count // block_size), block)
        return blocks.rebatch(size).skip(values["first_step"] % block_steps).with_options(self._options())

    def _augmented(self, strength: dict[str, Any], seed: Any, batch: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        is_image = len(self.info.shape) == 3 and self.info.kind != "audio"
        return Augmenter(strength, seed, is_image=is_image)(*batch) if strength else batch

    def _plain_set(self, values: dict[str, Any]) -> tf.data.Dataset:
        size, indices = values["batch_size"], values["indices"]
        steps = -(-tf.size(indices, tf.int64) // size)
        batches = self._prefetched(0, steps, lambda step: self.gather(indices[step * size : (step + 1) * size], None))
        return batches.with_options(self._options())

    def _prefetched(self, first: Any, stop: Any, make: Any) -> tf.data.Dataset:
        make = tf.autograph.experimental.do_not_convert(make)
        calls = _GPU_INPUT_THREADS if self.device.is_gpu else None
        return tf.data.Dataset.range(first, stop).map(make, num_parallel_calls=calls).prefetch(2)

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
        """In a graph. With a `seed`, a sequence gives a random window."""
        if self._is_resident:
            return tf.gather(self._x, indices)

        def gather(rows: NDArray[Any], entropy: NDArray[Any] | None = None) -> NDArray[Any]:
            is_random = entropy is not None and data.offsets is not None
            return data.gather(rows, np.random.default_rng(entropy) if is_random else None)

        data = self.data
        x = tf.numpy_function(gather, [indices] if seed is None else [indices, seed], data.x.dtype, stateful=False)
        return tf.ensure_shape(x, [None, *self.info.shape])

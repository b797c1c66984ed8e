"""The `tf.data` input: it shuffles indices, gathers whole batches and prefetches them."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import DatasetSpec
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.training.data.augmentation import Augmenter, strengths
from cnntune.worker.training.device import Device

RESIDENT_BYTES = 256 << 20
"""A set up to this size is copied into a tensor. A larger one streams from its memory map."""
_BLOCK_VALUES = 400_000
"""Small batches are gathered and augmented several at a time, up to this many values."""
_GPU_INPUT_THREADS = 4
_KEPT_VALIDATION_BYTES = 16 << 20


class Feed:
    """One split data set. Its pipelines are traced once, and then serve every trial."""

    def __init__(self, data: PackedSet, spec: DatasetSpec, device: Device) -> None:
        self.data = data
        self.info = data.info
        self.split = data.split(spec.validation, spec.test, spec.seed)
        self.device = device
        self._is_resident = data.offsets is None and data.x.nbytes <= RESIDENT_BYTES
        self._validation: dict[int, list[Any]] = {}
        self._pipelines: dict[Any, Any] = {}
        self._is_classification = self.info.task == "classification"
        with tf.device("/CPU:0"):
            self._x = tf.constant(data.x) if self._is_resident else None
            self._y = tf.constant(self.labels(slice(None)))
            self._train = tf.constant(self.split.train, tf.int64)

    def labels(self, indices: Any) -> NDArray[Any]:
        y: NDArray[Any] = self.data.y[indices]
        return y.reshape(-1).astype(np.int32) if self._is_classification else y.reshape(len(y), -1).astype(np.float32)

    @cached_property
    def ordinary_loss(self) -> float:
        """A loss that a sound model may well have on some batch."""
        return 1.0 if self._is_classification else max(float(np.abs(self.data.y).max()) ** 2, 1.0)

    def training(self, recipe: Recipe, batch_size: int, seed: int, epoch: int, first_step: int = 0) -> Any:
        """An iterator over one epoch: samples, targets, and each sample's share of its batch's loss."""
        values: dict[str, Any] = {
            "seed": np.array([seed, epoch << 32], np.int64),
            "batch_size": np.int64(batch_size),
            "first_step": np.int64(first_step),
            "smoothing": np.float32(recipe.label_smoothing),
            "class_weights": self._class_weights(recipe),
            "augmentation": {name: np.float32(value) for name, value in strengths(recipe.augmentation).items()},
        }
        return self._iterate(self._training_set, tuple(values["augmentation"]), values)

    def is_traced(self, recipe: Recipe) -> bool:
        return tuple(strengths(recipe.augmentation)) in self._pipelines

    def samples(self, indices: NDArray[Any], batch_size: int) -> Iterable[Any]:
        """Unchanged samples, in order."""
        size = len(indices) * math.prod(self.info.shape) * self.data.x.itemsize
        if indices is not self.split.validation or size > _KEPT_VALIDATION_BYTES:
            return self._samples(indices, batch_size)
        if batch_size not in self._validation:
            self._validation[batch_size] = list(self._samples(indices, batch_size))
        return self._validation[batch_size]

    def _samples(self, indices: NDArray[Any], batch_size: int) -> Iterable[Any]:
        values = {"indices": indices.astype(np.int64), "batch_size": np.int64(batch_size)}
        iterator = self._iterate(self._plain_set, None, values)
        return (next(iterator) for _ in range(0, len(indices), batch_size))

    def store(self, recipe: Recipe) -> Any:
        """The samples on the GPU, if they are kept there. `training` then yields indices in place of samples."""
        return self._x_on_device if self._keeps_on_device(strengths(recipe.augmentation)) else None

    def _keeps_on_device(self, augmentation: dict[str, Any]) -> bool:
        return self.device.is_gpu and self._is_resident and not augmentation

    @cached_property
    def _x_on_device(self) -> Any:
        with tf.device(self.device.path):
            return tf.identity(self._x)

    def _iterate(self, make: Any, key: Any, values: dict[str, Any]) -> Any:
        with tf.device("/CPU:0"):
            if key not in self._pipelines:
                signature = tf.nest.map_structure(lambda value: tf.TensorSpec([None] * value.ndim, value.dtype), values)
                self._pipelines[key] = tf.function(make, autograph=False).get_concrete_function(signature)
            dataset = self._pipelines[key](tf.nest.map_structure(tf.constant, values))
            if not self.device.is_gpu:
                return iter(dataset)
        return iter(dataset.apply(tf.data.experimental.prefetch_to_device(self.device.path, 2)))

    def _training_set(self, values: dict[str, Any]) -> tf.data.Dataset:
        size, seed, count = values["batch_size"], tf.ensure_shape(values["seed"], [2]), len(self.split.train)
        order = tf.random.experimental.stateless_shuffle(self._train, seed)
        block_steps = tf.maximum(_BLOCK_VALUES // (size * math.prod(self.info.shape)), 1)
        block_size = size * block_steps

        def block(number: Any) -> tuple[Any, Any, Any]:
            positions = tf.range(number * block_size, tf.minimum((number + 1) * block_size, count))
            indices, block_seed = tf.gather(order, positions), seed + tf.stack([0, number + 1])
            x = indices if self._keeps_on_device(values["augmentation"]) else self._gather(indices, block_seed)
            targets, weights = self._targets(tf.gather(self._y, indices), values)
            if values["augmentation"]:
                is_image = len(self.info.shape) == 3 and self.info.kind != "audio"
                augment = Augmenter(values["augmentation"], block_seed, is_image=is_image)
                x, targets, weights = augment(x, targets, weights)
            batch_sizes = tf.minimum(size, count - positions // size * size)
            return x, targets, weights / tf.cast(batch_sizes, tf.float32)[:, None]

        blocks = self._prefetched(values["first_step"] // block_steps, -(-count // block_size), block)
        return blocks.rebatch(size).skip(values["first_step"] % block_steps).with_options(self._options())

    def _plain_set(self, values: dict[str, Any]) -> tf.data.Dataset:
        size, indices = values["batch_size"], values["indices"]
        steps = -(-tf.size(indices, tf.int64) // size)
        batches = self._prefetched(0, steps, lambda step: self._gather(indices[step * size : (step + 1) * size], None))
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

    def _gather(self, indices: Any, seed: Any) -> Any:
        if self._is_resident:
            return tf.gather(self._x, indices)

        def gather(rows: NDArray[Any], entropy: NDArray[Any] | None = None) -> NDArray[Any]:
            is_random = entropy is not None and data.offsets is not None
            return data.gather(rows, np.random.default_rng(entropy) if is_random else None)

        data = self.data
        x = tf.numpy_function(gather, [indices] if seed is None else [indices, seed], data.x.dtype, stateful=False)
        return tf.ensure_shape(x, [None, *self.info.shape])

    def _targets(self, y: Any, values: dict[str, Any]) -> tuple[Any, Any]:
        if not self._is_classification:
            return y, tf.ones_like(y[:, :1])
        floor = values["smoothing"] / self.info.outputs
        targets = tf.one_hot(y, self.info.outputs, 1 - values["smoothing"] + floor, floor)
        return targets, tf.gather(values["class_weights"], y)[:, None]

    def _class_weights(self, recipe: Recipe) -> NDArray[np.float32]:
        if recipe.class_weights == "balanced" and self._is_classification:
            counts = np.bincount(self.labels(self.split.train), minlength=self.info.outputs)
            return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)), np.float32)
        by_name = recipe.class_weights if isinstance(recipe.class_weights, dict) else {}
        return np.array([by_name.get(name, 1.0) for name in self.info.classes], np.float32)

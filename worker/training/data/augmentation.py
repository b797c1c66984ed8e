"""Random changes to a whole batch at once. They depend only on a seed."""

import itertools
import math
from typing import Any

import tensorflow as tf

from cnntune.spec.sections.recipe import Augmentation

_FLIPS = ("horizontal", "vertical")


def strengths(augmentation: Augmentation) -> dict[str, float]:
    """The changes that are switched on."""
    values = augmentation.model_dump(exclude={"flip"}) | {flip: flip in augmentation.flip for flip in _FLIPS}
    return {name: float(value) for name, value in values.items() if value}


class Augmenter:
    def __init__(self, strength: dict[str, Any], seed: Any, *, is_image: bool) -> None:
        self._strength = strength
        self._seeds = (seed + tf.constant([draw << 40, 0], tf.int64) for draw in itertools.count(1))
        self._is_image = is_image

    def __call__(self, x: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
        is_pixels = x.dtype == tf.uint8
        self._count = tf.shape(x)[0]
        if self._is_image:
            x = self._move(self._move(x, 1, "vertical"), 2, "horizontal")
        else:
            x = self._move(x, 1, "horizontal")
        if not self._strength.keys().isdisjoint(("crop", "rotation")):
            x = self._warp(tf.cast(x, tf.float32))
        if not self._strength.keys().isdisjoint(("brightness", "contrast", "saturation")):
            x = self._recolour(tf.cast(x, tf.float32))
            x = tf.clip_by_value(x, 0, 255) if is_pixels else x
        for axis, name in enumerate(("time_mask", "frequency_mask"), 1):
            if name in self._strength:
                x = self._mask(tf.cast(x, tf.float32), axis, self._strength[name])
        if "mixup" in self._strength:
            return self._mix(tf.cast(x, tf.float32), targets, weights)
        return x, targets, weights

    def _uniform(self, low: Any, high: Any, rank: int = 1) -> Any:
        return tf.random.stateless_uniform([self._count, *[1] * (rank - 1)], next(self._seeds), low, high)

    def _either_way(self, name: str, rank: int = 1) -> Any:
        return self._uniform(-1.0, 1.0, rank) * self._strength.get(name, 0.0)

    def _move(self, x: Any, axis: int, flip: str) -> Any:
        """Flips and shifts by whole positions, which needs no interpolation. The edge fills the gap."""
        if self._strength.keys().isdisjoint((flip, "shift")):
            return x
        last = x.shape[axis] - 1
        positions = tf.range(last + 1.0)[None]
        if flip in self._strength:
            positions = tf.where(self._uniform(0.0, 1.0, 2) < 0.5, last - positions, positions)
        if "shift" in self._strength:
            positions = tf.clip_by_value(positions + tf.round(self._either_way("shift", 2) * (last + 1)), 0, last)
        return tf.ensure_shape(tf.gather(x, tf.cast(positions, tf.int32), axis=axis, batch_dims=1), x.shape)

    def _warp(self, x: Any) -> Any:
        middle_y, middle_x = (x.shape[1] - 1) / 2, (x.shape[2] - 1) / 2
        cut = self._uniform(0.0, 1.0) * self._strength.get("crop", 0.0)
        angle = self._either_way("rotation") * (math.pi / 180)
        cos, sin, zero = tf.cos(angle) * (1 - cut), tf.sin(angle) * (1 - cut), tf.zeros_like(cut)
        left = middle_x * (1 + cut * self._uniform(-1.0, 1.0) - cos) + sin * middle_y
        top = middle_y * (1 + cut * self._uniform(-1.0, 1.0) - cos) - sin * middle_x
        warped = tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=tf.stack([cos, -sin, left, sin, cos, top, zero, zero], axis=1),
            output_shape=x.shape[1:3],
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="NEAREST",
        )
        return tf.ensure_shape(warped, x.shape)

    def _recolour(self, x: Any) -> Any:
        rank, channels = x.shape.rank, x.shape[-1]
        if "saturation" in self._strength and channels == 3:
            factor = 1 + self._either_way("saturation", 3)
            blend = factor * tf.eye(3) + (1 - factor) * tf.constant([[0.299], [0.587], [0.114]])
            x = _unflatten(tf.matmul(tf.reshape(x, [self._count, -1, 3]), blend), x)
        flat = _flatten(x) if rank > 2 else x
        brightness, contrast = 1 + self._either_way("brightness", 2), 1 + self._either_way("contrast", 2)
        mean = tf.reduce_mean(flat, 1, keepdims=True)
        return _unflatten(flat * (brightness * contrast) + mean * (brightness * (1 - contrast)), x)

    def _mask(self, x: Any, axis: int, share: Any) -> Any:
        length = x.shape[axis]
        width = self._uniform(0.0, 1.0, 2) * share * length
        start = self._uniform(0.0, 1.0, 2) * (length - width)
        positions = tf.range(length, dtype=tf.float32) + 0.5
        hidden = (positions >= start) & (positions < start + width)
        shape = [length if other == axis else 1 for other in range(1, x.shape.rank)]
        mean = tf.reduce_mean(x, list(range(1, x.shape.rank)), keepdims=True)
        return tf.where(tf.reshape(hidden, [-1, *shape]), mean, x)

    def _mix(self, x: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
        first, second = (
            tf.random.stateless_gamma([self._count, 1], next(self._seeds), self._strength["mixup"]) for _ in range(2)
        )
        share = tf.math.divide_no_nan(tf.minimum(first, second), first + second)

        def mix(rows: Any) -> Any:
            # A batch is in random order already, so each sample's neighbour is a random partner.
            return rows + share * (tf.roll(rows, 1, 0) - rows)

        return _unflatten(mix(_flatten(x)), x), mix(targets), mix(weights)


def _flatten(x: Any) -> Any:
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])


def _unflatten(flat: Any, like: Any) -> Any:
    return tf.reshape(flat, [-1, *like.shape[1:]])

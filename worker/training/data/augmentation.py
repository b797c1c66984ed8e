"""Random changes to a whole batch at once. They depend only on a seed."""

import itertools
import math
from typing import Any

import tensorflow as tf

from cnntune.spec.sections.recipe import Augmentation

_FLIPS = ("horizontal", "vertical")
_DRAW_SEED_STRIDE = 1 << 40
"""Each random draw for a batch adds this once more to the seed, so the order of the draws decides their values."""
_LUMA = [[0.299], [0.587], [0.114]]
"""The shares of red, green and blue in grey, by ITU-R BT.601."""


def strengths(augmentation: Augmentation) -> dict[str, float]:
    """The strength of each change that is switched on. That of a flip is 1."""
    values = augmentation.model_dump(exclude={"flip"}) | {flip: flip in augmentation.flip for flip in _FLIPS}
    return {name: float(value) for name, value in values.items() if value}


class Augmenter:
    """Changes one batch at random, inside a graph. Each sample gets draws of its own."""

    def __init__(self, strength: dict[str, Any], seed: Any, *, is_image: bool) -> None:
        """`strength` is what `strengths` gives, and its values may be tensors."""
        self._strength = strength
        self._seeds = (seed + tf.constant([draw * _DRAW_SEED_STRIDE, 0], tf.int64) for draw in itertools.count(1))
        self._is_image = is_image

    def __call__(self, x: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
        is_pixels = x.dtype == tf.uint8
        self._count = tf.shape(x)[0]
        if self._is_image:
            x = self._move(x, axis=1, flip="vertical")
            x = self._move(x, axis=2, flip="horizontal")
        else:
            x = self._move(x, axis=1, flip="horizontal")
        if self._is_on("crop", "rotation"):
            x = self._warp(tf.cast(x, tf.float32))
        if self._is_on("brightness", "contrast", "saturation"):
            x = self._recolour(tf.cast(x, tf.float32))
            if is_pixels:
                x = tf.clip_by_value(x, 0, 255)
        for axis, name in ((1, "time_mask"), (2, "frequency_mask")):
            if self._is_on(name):
                x = self._mask(tf.cast(x, tf.float32), axis, self._strength[name])
        if self._is_on("mixup"):
            return self._mix(tf.cast(x, tf.float32), targets, weights)
        return x, targets, weights

    def _is_on(self, *names: str) -> bool:
        """Whether any of these changes is switched on."""
        return any(name in self._strength for name in names)

    def _uniform(self, low: Any, high: Any, rank: int = 1) -> Any:
        """A draw for each sample, in the shape (samples, 1, ...) of this rank."""
        return tf.random.stateless_uniform([self._count, *[1] * (rank - 1)], next(self._seeds), low, high)

    def _either_way(self, name: str, rank: int = 1) -> Any:
        """A draw for each sample between minus and plus this change's strength."""
        return self._uniform(-1.0, 1.0, rank) * self._strength.get(name, 0.0)

    def _move(self, x: Any, axis: int, flip: str) -> Any:
        """Flips and shifts by whole positions, which needs no interpolation. The edge fills the gap."""
        if not self._is_on(flip, "shift"):
            return x
        last = x.shape[axis] - 1
        # For each sample and each position of the output, the position of the input that it is read from.
        positions = tf.range(last + 1.0)[None]
        if self._is_on(flip):
            is_flipped = self._uniform(0.0, 1.0, rank=2) < 0.5
            positions = tf.where(is_flipped, last - positions, positions)
        if self._is_on("shift"):
            shift = tf.round(self._either_way("shift", rank=2) * (last + 1))
            positions = tf.clip_by_value(positions + shift, 0, last)
        return tf.ensure_shape(tf.gather(x, tf.cast(positions, tf.int32), axis=axis, batch_dims=1), x.shape)

    def _warp(self, x: Any) -> Any:
        """Crops and rotates in one affine map, about a middle that the crop moves at random.

        The output's pixel (u, v) is read from (cos u - sin v + left, sin u + cos v + top), where `cos` and `sin` are
        scaled by the share of each side that the crop keeps.
        """
        middle_y, middle_x = (x.shape[1] - 1) / 2, (x.shape[2] - 1) / 2
        cut = self._uniform(0.0, 1.0) * self._strength.get("crop", 0.0)
        angle = self._either_way("rotation") * (math.pi / 180)
        cos = tf.cos(angle) * (1 - cut)
        sin = tf.sin(angle) * (1 - cut)
        zero = tf.zeros_like(cut)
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
        """Saturation blends each pixel with its grey, contrast each value with the sample's mean. Brightness scales."""
        if self._is_on("saturation") and x.shape[-1] == 3:
            saturation = 1 + self._either_way("saturation", rank=3)
            blend = saturation * tf.eye(3) + (1 - saturation) * tf.constant(_LUMA)
            x = _unflatten(tf.matmul(tf.reshape(x, [self._count, -1, 3]), blend), x)
        flat = _flatten(x) if x.shape.rank > 2 else x
        brightness = 1 + self._either_way("brightness", rank=2)
        contrast = 1 + self._either_way("contrast", rank=2)
        mean = tf.reduce_mean(flat, 1, keepdims=True)
        return _unflatten(flat * (brightness * contrast) + mean * (brightness * (1 - contrast)), x)

    def _mask(self, x: Any, axis: int, share: Any) -> Any:
        """Fills a band of up to this share of the axis with the sample's mean."""
        length = x.shape[axis]
        width = self._uniform(0.0, 1.0, rank=2) * share * length
        start = self._uniform(0.0, 1.0, rank=2) * (length - width)
        middles = tf.range(length, dtype=tf.float32) + 0.5
        hidden = (middles >= start) & (middles < start + width)
        shape = [-1] + [1] * (x.shape.rank - 1)
        shape[axis] = length
        mean = tf.reduce_mean(x, list(range(1, x.shape.rank)), keepdims=True)
        return tf.where(tf.reshape(hidden, shape), mean, x)

    def _mix(self, x: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Mixup. Two Gamma(a) draws, divided by their sum, are Beta(a, a). The partner gets the smaller share."""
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

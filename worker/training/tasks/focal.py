"""Focal loss: cross-entropy, with each term weighed by (1 - p) ** gamma, so that easy samples count for little."""

from typing import Any

import keras
import tensorflow as tf

from cnntune.worker.training.internals.keras import logits_behind

_SMALLEST = 1e-7


def focal_losses(logits: Any, targets: Any, gamma: float, *, independent: bool) -> Any:
    """One for each sample. `independent` outputs are each a yes or a no, and are averaged."""

    def terms(log_probabilities: Any, wanted: Any) -> Any:
        # At 0, a power below 1 has no finite gradient.
        return -wanted * tf.maximum(1 - tf.exp(log_probabilities), _SMALLEST) ** gamma * log_probabilities

    if not independent:
        return tf.reduce_sum(terms(tf.nn.log_softmax(logits), targets), 1)
    both = terms(tf.math.log_sigmoid(logits), targets) + terms(tf.math.log_sigmoid(-logits), 1 - targets)
    return tf.reduce_mean(both, 1)


def summed_with_gradient(logits: Any, targets: Any, shares: Any, gamma: float, *, independent: bool) -> tuple[Any, Any]:
    with tf.GradientTape() as tape:
        tape.watch(logits)
        total = tf.reduce_sum(focal_losses(logits, targets, gamma, independent=independent) * shares[:, 0])
    return total, tape.gradient(total, logits)


class FocalLoss(keras.losses.Loss):
    """Keras' own focal losses clip logits and weigh soft targets otherwise, so the engines would not agree."""

    def __init__(self, gamma: float, *, from_logits: bool, independent: bool) -> None:
        super().__init__()
        self._gamma, self._from_logits, self._independent = gamma, from_logits, independent

    def call(self, y_true: Any, y_pred: Any) -> Any:
        logits = y_pred if self._from_logits else logits_behind(y_pred)
        if logits is None:
            clipped = tf.clip_by_value(y_pred, _SMALLEST, 1 - _SMALLEST)
            logits = tf.math.log(clipped / (1 - clipped) if self._independent else clipped)
        return focal_losses(tf.cast(logits, tf.float32), y_true, self._gamma, independent=self._independent)

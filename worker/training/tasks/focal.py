"""Focal loss: cross-entropy in which easy samples count for little.

p  an output's probability        y  its target, from 0 to 1        term(p, y) = -y (1 - p)^gamma log p

For exclusive classes, a sample's loss is the sum of its terms, with p from a softmax. For independent outputs, it is
the mean of term(p, y) + term(1 - p, 1 - y), with p from a sigmoid.
"""

from typing import Any

import keras
import tensorflow as tf

from cnntune.worker.training.internals.keras import logits_behind

_SMALLEST = 1e-7
"""Probabilities are kept this far from 0 and 1, as Keras' own losses keep them."""


def focal_losses(logits: Any, targets: Any, gamma: float, *, independent: bool) -> Any:
    """Each sample's loss. `independent` outputs are each a yes or a no."""

    def terms(log_probabilities: Any, wanted: Any) -> Any:
        # At 0, a power below 1 has no finite gradient.
        return -wanted * tf.maximum(1 - tf.exp(log_probabilities), _SMALLEST) ** gamma * log_probabilities

    if not independent:
        return tf.reduce_sum(terms(tf.nn.log_softmax(logits), targets), 1)
    both = terms(tf.math.log_sigmoid(logits), targets) + terms(tf.math.log_sigmoid(-logits), 1 - targets)
    return tf.reduce_mean(both, 1)


def summed_with_gradient(logits: Any, targets: Any, shares: Any, gamma: float, *, independent: bool) -> tuple[Any, Any]:
    """The batch's loss, with each sample weighed by its share, and the loss's gradient with respect to the logits."""
    with tf.GradientTape() as tape:
        tape.watch(logits)
        total = tf.reduce_sum(focal_losses(logits, targets, gamma, independent=independent) * shares[:, 0])
    return total, tape.gradient(total, logits)


class FocalLoss(keras.losses.Loss):
    """`focal_losses` for `fit`. Keras' own clip and weigh soft targets otherwise, so the engines would not agree."""

    def __init__(self, gamma: float, *, from_logits: bool, independent: bool) -> None:
        super().__init__()
        self._gamma = gamma
        self._from_logits = from_logits
        self._independent = independent

    def call(self, y_true: Any, y_pred: Any) -> Any:
        logits = y_pred if self._from_logits else logits_behind(y_pred)
        if logits is None:
            logits = self._logits_of(y_pred)
        return focal_losses(tf.cast(logits, tf.float32), y_true, self._gamma, independent=self._independent)

    def _logits_of(self, probabilities: Any) -> Any:
        clipped = tf.clip_by_value(probabilities, _SMALLEST, 1 - _SMALLEST)
        if self._independent:
            return tf.math.log(clipped / (1 - clipped))
        return tf.math.log(clipped)

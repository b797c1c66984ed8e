"""Scores a model on some of a feed's samples, in large batches and always in full precision."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.contract import OutOfMemoryError
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import Device, is_out_of_memory
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.sources.compilation import scalars
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.tasks.base import Array, Task

_SMALLEST_BATCH = 4
_LARGEST_BATCH = 1024
_CPU_VALUES = 1 << 20
"""How many values the widest layer may hold for a batch. On a CPU, a batch that outgrows the cache is slower."""
_GPU_VALUES = 64 << 20

Pass = Callable[[Any], tuple[Any, Any]]
"""From samples to the model's output and its scores."""


@dataclass(frozen=True)
class Prediction:
    """A model's scores for some samples, with all else that its metrics need."""

    task: Task
    scores: Array
    labels: Array
    outputs: Array | None
    """The model's plain outputs, kept only where the user's own loss or metrics read them."""
    own_metrics: dict[str, float]
    """Those that the user compiled the model with."""
    penalty: float
    """What the layers' regularisers add to the loss."""
    seconds_per_sample: float

    def metrics(self, *names: str) -> dict[str, float]:
        """The loss, the task's merit, all of the user's own, and those of `names` that the task knows."""
        wanted = [name for name in ("loss", *names) if name in self.task.metrics and name not in self.own_metrics]
        measured = {name: self.task.measure(name, self.scores, self.labels) for name in {*wanted, self.task.merit}}
        metrics = self.own_metrics | measured
        return {"loss": metrics.pop("loss") + self.penalty} | dict(sorted(metrics.items()))


class Predictor:
    """Runs one network for inference. It keeps its traces, and halves its batch whenever memory runs out."""

    def __init__(
        self, network: Network, device: Device, *, own_loss: bool, own_metrics: bool = True, lowered: Pass | None = None
    ) -> None:
        """`own_loss` is false where the recipe replaces the loss that the model was compiled with.

        `lowered` is a quicker pass that takes the place of calling the model.
        """
        self._network = network
        self._compilation = compilation = network.compilation
        self._own_loss = own_loss and compilation.loss is not None
        self._needs_keras_evaluate = own_loss and compilation.is_compiled and compilation.oddity is not None
        self._keeps_outputs = self._own_loss or (own_metrics and compilation.has_metrics)
        self._lowered = lowered
        self._traced: dict[tf.DType, Any] = {}
        self._batch_size = first_batch_size(network, device)

    def trace(self, feed: Feed) -> Any:
        """The function that predicts a batch of this feed's samples. It is traced on first use."""
        dtype = tf.as_dtype(feed.data.dtype)
        if dtype not in self._traced:
            self._traced[dtype] = self._trace(tf.TensorSpec([None, *feed.info.shape], dtype))
        return self._traced[dtype]

    def __call__(self, feed: Feed, indices: Array, batch_size: int, show_life: Callable[[], None]) -> Prediction:
        """`indices` are the feed's rows. The windows of one sample give one answer, their mean.

        `batch_size` is that of training, which a metric that averages over batches depends on.
        """
        if scorer := self._network.scorer:
            return Prediction(feed.task, scorer(feed, indices, show_life), feed.labels(indices), None, {}, 0.0, 0.0)
        while True:
            try:
                with np.errstate(all="ignore"):
                    return self._run(feed, indices, batch_size, show_life)
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                if self._batch_size == 1:
                    raise OutOfMemoryError("Not even one sample fits in memory.") from None
                self._batch_size //= 2

    def _run(self, feed: Feed, indices: Array, batch_size: int, show_life: Callable[[], None]) -> Prediction:
        scores, outputs, penalty, seconds_per_row = self._predict_rows(feed, indices, show_life)
        labels = feed.labels(indices[:: feed.windows])
        if feed.windows > 1:
            mean = feed.task.predictions(scores).reshape(len(labels), feed.windows, -1).mean(axis=1)
            scores = feed.task.scores(mean)
            if outputs is not None:
                outputs = self._network.readout.outputs(mean)
        own_metrics: dict[str, float] = {}
        if self._needs_keras_evaluate:
            own_metrics = self._keras_evaluate(feed, indices, batch_size, show_life)
            # The loss that Keras reports includes it.
            penalty = 0.0
        elif outputs is not None:
            measured = self._compilation.measure(outputs, labels)
            own_metrics = {name: value for name, value in measured.items() if name != "loss" or self._own_loss}
        return Prediction(feed.task, scores, labels, outputs, own_metrics, penalty, seconds_per_row * feed.windows)

    def _predict_rows(
        self, feed: Feed, indices: Array, show_life: Callable[[], None]
    ) -> tuple[Array, Array | None, float, float]:
        """The scores, the outputs if they are kept, the mean penalty, and a row's seconds in the fastest batch."""
        predict = self.trace(feed)
        scores, penalties, outputs = [], [], []
        fastest = math.inf
        for batch in feed.samples(indices, self._batch_size):
            start = time.perf_counter()
            count = len(batch)
            # See `lone_samples`. Where memory holds only one sample, the slow way has to do.
            if count == 1 and self._batch_size > 1:
                batch = tf.concat([batch, batch], 0)
            results = predict(batch)
            scores.append(results["scores"].numpy()[:count])
            penalties.append(results["penalty"].numpy())
            if self._keeps_outputs:
                outputs.append(results["output"].numpy()[:count])
            fastest = min(fastest, (time.perf_counter() - start) / count)
            show_life()
        penalty = float(np.average(penalties, weights=[len(part) for part in scores]))
        all_outputs = np.concatenate(outputs) if outputs else None
        return np.concatenate(scores), all_outputs, penalty, fastest

    def _keras_evaluate(
        self, feed: Feed, indices: Array, batch_size: int, show_life: Callable[[], None]
    ) -> dict[str, float]:
        """The user's metrics from `model.evaluate`, for a model that only Keras' own steps score rightly."""

        def as_compiled(x: Any, labels: Any) -> tuple[Any, Any]:
            return self._network.prepare(x), self._compilation.encode(feed.task.targets(labels))

        batches = feed.labelled(indices, batch_size).map(tf.autograph.experimental.do_not_convert(as_compiled))
        callback = keras.callbacks.LambdaCallback(on_test_batch_end=lambda *_, **__: show_life())
        return scalars(self._network.model.evaluate(batches, verbose=0, return_dict=True, callbacks=[callback]))

    def _trace(self, signature: tf.TensorSpec) -> Any:
        if self._lowered:
            return tf.function(self._predict, autograph=False).get_concrete_function(signature)
        if not getattr(self._network.model, "run_eagerly", False):
            try:
                return tf.function(self._predict).get_concrete_function(signature)
            except Exception as error:
                log_fallback("a traced graph for predictions", error)
                # Tracing fails if a layer makes a variable in each call. A real fault shows again when run eagerly.
                self._network.model.run_eagerly = True
        return self._predict

    def _predict(self, x: Any) -> dict[str, Any]:
        if self._lowered:
            output, scores = self._lowered(x)
        else:
            output = self._network(x)
            scores = self._network.readout.scores(output)
        losses = [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in self._network.model.losses]
        results = {"scores": scores, "penalty": tf.add_n(losses or [tf.constant(0.0)])}
        if self._keeps_outputs:
            results["output"] = tf.cast(output, tf.float32)
        return results


def first_batch_size(network: Network, device: Device) -> int:
    """The power of two at which the widest layer holds about as many values as suit the device."""
    values = _GPU_VALUES if device.is_gpu else _CPU_VALUES
    size: int = 2 ** round(math.log2(values / max(network.activation_sizes)))
    return min(max(size, _SMALLEST_BATCH), _LARGEST_BATCH)

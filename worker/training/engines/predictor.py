"""Scores a model on a split, in large batches and always in full precision."""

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

_LARGEST_BATCH = 1024
_CPU_VALUES, _GPU_VALUES = 1 << 20, 64 << 20
"""How many values the widest layer may hold. On a CPU, a batch that outgrows the cache is slower."""

Pass = Callable[[Any], tuple[Any, Any]]
"""From samples to the model's output and its scores."""


@dataclass(frozen=True)
class Prediction:
    task: Task
    scores: Array
    labels: Array
    outputs: Array | None
    """Kept where the user's own loss or metrics read them."""
    own_metrics: dict[str, float]
    penalty: float
    seconds_per_sample: float

    def metrics(self, *names: str) -> dict[str, float]:
        """The loss, the task's merit, all of the user's own, and those of `names` that the task knows."""
        wanted = [name for name in ("loss", *names) if name in self.task.metrics and name not in self.own_metrics]
        measured = {name: self.task.measure(name, self.scores, self.labels) for name in {*wanted, self.task.merit}}
        metrics = self.own_metrics | measured
        return {"loss": metrics.pop("loss") + self.penalty} | dict(sorted(metrics.items()))


class Predictor:
    def __init__(
        self, network: Network, device: Device, *, own_loss: bool, own_metrics: bool = True, lowered: Pass | None = None
    ) -> None:
        """`own_loss` is false where the recipe replaces the loss that the model was compiled with."""
        self._network = network
        self._compilation = compilation = network.compilation
        self._own_loss = own_loss and compilation.loss is not None
        self._evaluates = own_loss and compilation.is_compiled and compilation.oddity is not None
        self._keeps_outputs = self._own_loss or (own_metrics and compilation.has_metrics)
        self._lowered = lowered
        self._traced: dict[tf.DType, Any] = {}
        values = _GPU_VALUES if device.is_gpu else _CPU_VALUES
        self._batch_size = min(max(2 ** round(math.log2(values / max(network.activation_sizes))), 4), _LARGEST_BATCH)

    def trace(self, feed: Feed) -> Any:
        dtype = tf.as_dtype(feed.data.x.dtype)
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
        predict, results, fastest = self.trace(feed), [], math.inf
        for x in feed.samples(indices, self._batch_size):
            start = time.perf_counter()
            # See `lone_samples`. Where memory holds only one sample, the slow way has to do.
            batch = tf.concat([x, x], 0) if len(x) == 1 < self._batch_size else x
            arrays = (tensor.numpy() for tensor in predict(batch))
            results.append([values[: len(x)] if values.ndim else values for values in arrays])
            fastest = min(fastest, (time.perf_counter() - start) / len(x))
            show_life()
        scores, penalties, *kept = zip(*results, strict=True)
        labels, outputs = feed.labels(indices[:: feed.windows]), np.concatenate(kept[0]) if kept else None
        whole = np.concatenate(scores)
        if feed.windows > 1:
            mean = feed.task.predictions(whole).reshape(len(labels), feed.windows, -1).mean(axis=1)
            whole, outputs = feed.task.scores(mean), self._network.readout.outputs(mean) if kept else None
        penalty, own = float(np.average(penalties, weights=list(map(len, scores)))), {}
        if self._evaluates:
            penalty, own = 0.0, self._evaluate(feed, indices, batch_size, show_life)
        elif outputs is not None:
            own = self._compilation.measure(outputs, labels)
            own = {name: value for name, value in own.items() if name != "loss" or self._own_loss}
        return Prediction(feed.task, whole, labels, outputs, own, penalty, fastest * feed.windows)

    def _evaluate(self, feed: Feed, indices: Array, batch_size: int, show_life: Callable[[], None]) -> dict[str, float]:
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
                # As when a layer makes a variable each time it is called. Any real fault shows again, and more clearly.
                self._network.model.run_eagerly = True
        return self._predict

    def _predict(self, x: Any) -> list[Any]:
        if self._lowered:
            output, scores = self._lowered(x)
        else:
            output = self._network(x)
            scores = self._network.readout.scores(output)
        losses = [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in self._network.model.losses]
        outputs = [tf.cast(output, tf.float32)] if self._keeps_outputs else []
        return [scores, tf.add_n(losses or [tf.constant(0.0)]), *outputs]

"""Scores a model on a split, in large batches and always in full precision."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.worker.contract import OutOfMemoryError
from cnntune.worker.training import scores
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.fast.losses import Head
from cnntune.worker.training.engines.fast.lowering import Forward, Speedups
from cnntune.worker.training.sources.building import activation_sizes

_LARGEST_BATCH = 1024
_CPU_VALUES, _GPU_VALUES = 1 << 20, 64 << 20
"""How many values the widest layer may hold. On a CPU, a batch that outgrows the cache is slower."""


@dataclass(frozen=True)
class Prediction:
    scores: NDArray[Any]
    labels: NDArray[Any]
    own_metrics: dict[str, float]
    penalty: float
    seconds_per_sample: float

    def metrics(self, *names: str) -> dict[str, float]:
        metrics = {name: scores.measure(name, self.scores, self.labels) for name in ("loss", *names)}
        metrics = self.own_metrics | metrics | {"loss": self.own_metrics.get("loss", metrics["loss"])}
        return metrics | {"loss": metrics["loss"] + self.penalty}


class Predictor:
    def __init__(self, model: keras.Model, head: Head, device: Device) -> None:
        self._model = model
        self._head = head
        self._speedups = Speedups(onednn=device.onednn)
        self._traced: dict[tf.DType, Any] = {}
        values = _GPU_VALUES if device.is_gpu else _CPU_VALUES
        self._batch_size = min(max(2 ** round(math.log2(values / max(activation_sizes(model)))), 4), _LARGEST_BATCH)

    def trace(self, feed: Feed) -> Any:
        dtype = tf.as_dtype(feed.data.x.dtype)
        if dtype not in self._traced:
            signature = tf.TensorSpec([None, *feed.info.shape], dtype)
            self._traced[dtype] = tf.function(self._predict, autograph=False).get_concrete_function(signature)
        return self._traced[dtype]

    def __call__(
        self, feed: Feed, indices: NDArray[Any], goes_on: Callable[[], bool] = lambda: True
    ) -> Prediction | None:
        """None if `goes_on` said no."""
        while True:
            try:
                return self._run(feed, indices, goes_on)
            except tf.errors.ResourceExhaustedError:
                if self._batch_size == 1:
                    raise OutOfMemoryError("Not even one sample fits in memory.") from None
                self._batch_size //= 2

    def _run(self, feed: Feed, indices: NDArray[Any], goes_on: Callable[[], bool]) -> Prediction | None:
        predict, results, fastest = self.trace(feed), [], math.inf
        for x in feed.samples(indices, self._batch_size):
            start = time.perf_counter()
            results.append([tensor.numpy() for tensor in predict(x)])
            fastest = min(fastest, (time.perf_counter() - start) / len(x))
            if not goes_on():
                return None
        logits, penalties, *outputs = zip(*results, strict=True)
        labels = feed.labels(indices)
        own = self._head.judge_own(np.concatenate(outputs[0]), labels) if outputs else {}
        penalty = float(np.average(penalties, weights=list(map(len, logits))))
        return Prediction(np.concatenate(logits), labels, own, penalty, fastest)

    def _predict(self, x: Any) -> list[Any]:
        output = Forward(self._speedups)(self._model, x)
        penalty = tf.add_n([tf.reduce_sum(loss) for loss in self._model.losses] or [tf.constant(0.0)])
        return [self._head.scores(output), penalty, *([output.value] if self._head.needs_output else [])]

"""How fit each individual is, and the metrics of the fittest."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.spec.errors import InputError
from cnntune.spec.objectives import is_maximized
from cnntune.worker.contract import Workspace
from cnntune.worker.training.engines.evolution.breeding import Floats, Scores
from cnntune.worker.training.engines.evolution.forward import PopulationPass
from cnntune.worker.training.engines.evolution.runner import Runner, Samples
from cnntune.worker.training.engines.fast.losses import Head
from cnntune.worker.training.engines.fast.predictor import Prediction
from cnntune.worker.training.scores import log_probabilities
from cnntune.worker.training.sources.user_code.loader import explain, load, registered_file

FIELD = "training.genetic.fitness"

Fitness = Callable[[NDArray[Any], NDArray[Any]], float]
"""From a logit for each class, or the predicted numbers, and the labels."""


def load_fitness(workspace: Workspace, reference: str) -> Fitness:
    function = load(workspace, reference, FIELD)

    def fitness(scores: NDArray[Any], labels: NDArray[Any]) -> float:
        predictions = scores.copy() if labels.dtype.kind == "f" else np.exp(log_probabilities(scores))
        try:
            # Copies, because the function may change its arguments.
            value = np.asarray(function(predictions, labels.copy()))
        except Exception as error:
            cause = explain(error, registered_file(workspace, reference, FIELD))
            raise InputError(f"{reference}(predictions, targets) failed. {cause}", FIELD) from error
        if value.size != 1 or value.dtype.kind not in "biuf":
            returned = repr(value.item()) if value.size == 1 else f"an array of shape {value.shape}"
            raise InputError(f"{reference} must return one number, but returned {returned}.", FIELD)
        return float(value.item())

    return fitness


class FitnessEvaluator:
    def __init__(
        self,
        model: keras.Model,
        head: Head,
        train: Samples,
        objective: str,
        fitness: Fitness | None,
        tick: Callable[[int], None],
        *,
        xla: bool,
    ) -> None:
        self._head = head
        self._train = train
        self._fitness = fitness
        self._tick = tick
        self._width = model.outputs[0].shape[-1]
        self._merit = "accuracy" if head.is_classifier else "mae"
        self._objective = self._merit if objective.endswith("fitness") else objective.removeprefix("val_")
        forward = PopulationPass(model, head)
        self._outputs = Runner(forward, train, _by_sample, tick, xla=False)
        summary = None if fitness or head.needs_output else _SUMS.get((head.is_classifier, self._objective))
        self._sums = summary and Runner(forward, train, summary, tick, xla=xla and forward.is_dense)
        self.inference_ms: float | None = None

    def rate(self, genes: Floats) -> Scores:
        """Each individual's fitness on the training split, and a number that breaks ties."""
        if self._sums is None:
            return np.array([self._rate_one(each) for each in self._predictions(genes, self._train)])
        sums = np.concatenate([np.sum(chunks, axis=0, dtype=np.float64) for chunks in self._sums(genes, self._train)])
        return np.asarray(sums / len(self._train))

    def metrics(self, genes: Floats, samples: Samples) -> dict[str, float]:
        """One individual's."""
        (prediction,) = self._predictions(genes[None], samples)
        self.inference_ms = prediction.seconds_per_sample * 1000
        metrics = prediction.metrics(*{self._merit: None, self._objective: None})
        if self._fitness is not None:
            metrics["fitness"] = self._fitness(prediction.scores, prediction.labels)
        return metrics

    def _rate_one(self, prediction: Prediction) -> tuple[float, float]:
        self._tick(0)
        if not np.isfinite(prediction.scores).all():
            return -np.inf, -np.inf
        if self._fitness is not None:
            return self._fitness(prediction.scores, prediction.labels), -prediction.metrics()["loss"]
        metrics = prediction.metrics(self._objective)
        return metrics[self._objective] * (1 if is_maximized(self._objective) else -1), -metrics["loss"]

    def _predictions(self, genes: Floats, samples: Samples) -> Iterator[Prediction]:
        start = time.perf_counter()
        for chunks in self._outputs(genes, samples):
            seconds = (time.perf_counter() - start) / (len(chunks[0]) * len(samples))
            for output in np.concatenate(chunks, axis=1):
                own = {}
                if self._head.needs_output:
                    output, own = (
                        output[:, : -self._width],
                        self._head.judge_own(output[:, -self._width :], samples.labels),
                    )
                yield Prediction(output, samples.labels, own, 0.0, seconds)
            start = time.perf_counter()


def _by_sample(scores: Any, _: Any) -> Any:
    return tf.transpose(scores, [0, 2, 1])


def _own_scores(scores: Any, labels: Any) -> Any:
    count = tf.size(labels)
    return tf.gather(tf.reshape(scores, [tf.shape(scores)[0], -1]), labels * count + tf.range(count), axis=1)


def _accuracy(scores: Any, labels: Any) -> Any:
    """Between equally accurate networks, the one whose mistakes are the narrower wins."""
    without_own = tf.one_hot(labels, tf.shape(scores)[1], -np.inf, 0.0, axis=0)
    margins = _own_scores(scores, labels) - tf.reduce_max(scores + without_own, axis=1)
    return _sums(tf.cast(margins > 0, tf.float32), tf.minimum(margins, 0.0))


def _cross_entropy(scores: Any, labels: Any) -> Any:
    log_likelihoods = _own_scores(scores, labels) - tf.reduce_logsumexp(scores, axis=1)
    return _sums(log_likelihoods, log_likelihoods)


def _absolute_error(scores: Any, labels: Any) -> Any:
    errors = scores - tf.transpose(labels)
    return -_sums(tf.reduce_mean(tf.abs(errors), axis=1), tf.reduce_mean(tf.square(errors), axis=1))


def _squared_error(scores: Any, labels: Any) -> Any:
    return _absolute_error(scores, labels)[:, ::-1]


def _sums(fitness: Any, tie_break: Any) -> Any:
    return tf.stack([tf.reduce_sum(fitness, axis=1), tf.reduce_sum(tie_break, axis=1)], axis=1)


_SUMS = {
    (True, "accuracy"): _accuracy,
    (True, "loss"): _cross_entropy,
    (False, "mae"): _absolute_error,
    (False, "loss"): _squared_error,
}
"""The objectives that are sums over samples, and so never leave the graph, by whether the model classifies."""

"""How fit each individual is, and the metrics of the fittest."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Workspace
from cnntune.worker.training.engines.evolution.breeding import Floats, Scores
from cnntune.worker.training.engines.evolution.forward import PopulationPass
from cnntune.worker.training.engines.evolution.runner import ChunkedSplit, Runner
from cnntune.worker.training.engines.predictor import Prediction
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.loader import explain, load, registered_file
from cnntune.worker.training.tasks.base import Task

FIELD = "training.genetic.fitness"

Fitness = Callable[[NDArray[Any], NDArray[Any]], float]
"""From a logit for each class, or the predicted numbers, and the labels."""


def load_fitness(workspace: Workspace, reference: str, task: Task) -> Fitness:
    function = load(workspace, reference, FIELD)

    def fitness(scores: NDArray[Any], labels: NDArray[Any]) -> float:
        try:
            # Copies, because the function may change its arguments.
            value = np.asarray(function(task.predictions(scores), labels.copy()))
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
        network: Network,
        train: ChunkedSplit,
        plan: SearchPlan,
        fitness: Fitness | None,
        tick: Callable[[int], None],
        *,
        xla: bool,
    ) -> None:
        self._network = network
        self._task = task = network.task
        self._maximize = plan.maximize
        self._train = train
        self._fitness = fitness
        self._tick = tick
        self._objective = task.merit if plan.objective.endswith("fitness") else plan.objective.removeprefix("val_")
        forward = PopulationPass(network)
        self._keeps_output = forward.keeps_output
        self._outputs = Runner(forward, train, _by_sample, tick, xla=False)
        summary = None if fitness or forward.keeps_output else _SUMS.get((task.rules.activation, self._objective))
        self._sums = summary and Runner(forward, train, summary, tick, xla=xla and forward.is_dense)
        self.inference_ms: float | None = None

    def rate(self, genes: Floats) -> Scores:
        """Each individual's fitness on the training split, and a number that breaks ties."""
        if self._sums is None:
            return np.array([self._rate_one(each) for each in self._predictions(genes, self._train)])
        sums = np.concatenate([np.sum(chunks, axis=0, dtype=np.float64) for chunks in self._sums(genes, self._train)])
        return np.asarray(sums / len(self._train))

    def metrics(self, genes: Floats, samples: ChunkedSplit) -> dict[str, float]:
        """One individual's."""
        (prediction,) = self._predictions(genes[None], samples)
        self.inference_ms = prediction.seconds_per_sample * 1000
        metrics = prediction.metrics(self._objective)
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
        return metrics[self._objective] * (1 if self._maximize else -1), -metrics["loss"]

    def _predictions(self, genes: Floats, samples: ChunkedSplit) -> Iterator[Prediction]:
        start = time.perf_counter()
        for chunks in self._outputs(genes, samples):
            seconds = (time.perf_counter() - start) / (len(chunks[0]) * len(samples))
            for output in np.concatenate(chunks, axis=1):
                scores, plain = output[:, : self._task.info.outputs], output[:, self._task.info.outputs :]
                own = self._network.compilation.measure(plain, samples.labels) if self._keeps_output else {}
                yield Prediction(self._task, scores, samples.labels, None, own, 0.0, seconds)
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
    ("softmax", "accuracy"): _accuracy,
    ("softmax", "loss"): _cross_entropy,
    (None, "mae"): _absolute_error,
    (None, "loss"): _squared_error,
}
"""The objectives that are sums over samples, and so never leave the graph, by the output layer's activation."""

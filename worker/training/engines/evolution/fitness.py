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
from cnntune.worker.training.engines.evolution.runner import ChunkedSide, Runner
from cnntune.worker.training.engines.predictor import Prediction
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.loader import explain, load, registered_file
from cnntune.worker.training.tasks.base import Task

FIELD = "training.genetic.fitness"

Fitness = Callable[[NDArray[Any], NDArray[Any]], float]
"""From one individual's scores (a logit for each class, or the predicted numbers) and the labels to its fitness."""


def load_fitness(workspace: Workspace, reference: str, task: Task) -> Fitness:
    """The user's fitness function, wrapped so that a fault in it raises an InputError that names it."""
    function = load(workspace, reference, FIELD)

    def fitness(scores: NDArray[Any], labels: NDArray[Any]) -> float:
        try:
            # Copies, because the function may change its arguments.
            value = np.asarray(function(task.predictions(scores), labels.copy()))
        except Exception as error:
            cause = explain(error, registered_file(workspace, reference, FIELD))
            raise InputError(f"{reference}(predictions, targets) failed. {cause}", FIELD) from error
        if value.size != 1 or value.dtype.kind not in "biuf":
            returned = f"an array of shape {value.shape}"
            if value.size == 1:
                returned = repr(value.item())
            raise InputError(f"{reference} must return one number, but returned {returned}.", FIELD)
        return float(value.item())

    return fitness


class FitnessEvaluator:
    """Measures individuals: by the user's `fitness` function if there is one, and else by the search's objective."""

    def __init__(
        self,
        network: Network,
        train: ChunkedSide,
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
        self._objective = plan.objective.removeprefix("val_")
        if plan.objective.endswith("fitness"):
            self._objective = task.merit
        forward = PopulationPass(network)
        self._keeps_output = forward.keeps_output
        self._outputs = Runner(forward, train, _by_sample, tick, xla=False)
        self._sums: Runner | None = None
        """A quicker way than `_outputs`, for an objective that the graph can add up."""
        summary = _SUMS.get((task.rules.activation, self._objective))
        if summary and not fitness and not forward.keeps_output:
            self._sums = Runner(forward, train, summary, tick, xla=xla and forward.is_dense)
        self.inference_ms: float | None = None

    def evaluate(self, genes: Floats) -> Scores:
        """Each individual's fitness on the training samples, and a number that breaks ties."""
        if self._sums is None:
            return np.array([self._evaluate_one(each) for each in self._predictions(genes, self._train)])
        sums = np.concatenate([np.sum(chunks, axis=0, dtype=np.float64) for chunks in self._sums(genes, self._train)])
        return np.asarray(sums / len(self._train))

    def metrics(self, genes: Floats, samples: ChunkedSide) -> dict[str, float]:
        """The metrics of one individual."""
        (prediction,) = self._predictions(genes[None], samples)
        self.inference_ms = prediction.seconds_per_sample * 1000
        metrics = prediction.metrics(self._objective)
        if self._fitness is not None:
            metrics["fitness"] = self._fitness(prediction.scores, prediction.labels)
        return metrics

    def _evaluate_one(self, prediction: Prediction) -> tuple[float, float]:
        # A sign of life, since the user's function may be slow.
        self._tick(0)
        if not np.isfinite(prediction.scores).all():
            return -np.inf, -np.inf
        if self._fitness is not None:
            return self._fitness(prediction.scores, prediction.labels), -prediction.metrics()["loss"]
        metrics = prediction.metrics(self._objective)
        value = metrics[self._objective]
        fitness = value if self._maximize else -value
        return fitness, -metrics["loss"]

    def _predictions(self, genes: Floats, samples: ChunkedSide) -> Iterator[Prediction]:
        """One for each individual."""
        width = self._task.info.outputs
        start = time.perf_counter()
        for chunks in self._outputs(genes, samples):
            individuals = len(chunks[0])
            seconds = (time.perf_counter() - start) / (individuals * len(samples))
            for columns in np.concatenate(chunks, axis=1):
                # The scores come first, and then the model's plain output, if that is kept.
                own_metrics = {}
                if self._keeps_output:
                    own_metrics = self._network.compilation.measure(columns[:, width:], samples.labels)
                yield Prediction(self._task, columns[:, :width], samples.labels, None, own_metrics, 0.0, seconds)
            start = time.perf_counter()


# The functions below take scores of shape (individuals, outputs, samples). Those in `_SUMS` give (individuals, 2): the
# fitness and the tie-break, each summed over the samples, and signed so that more is better.


def _by_sample(scores: Any, _: Any) -> Any:
    return tf.transpose(scores, [0, 2, 1])


def _true_class_scores(scores: Any, labels: Any) -> Any:
    count = tf.size(labels)
    return tf.gather(tf.reshape(scores, [tf.shape(scores)[0], -1]), labels * count + tf.range(count), axis=1)


def _accuracy(scores: Any, labels: Any) -> Any:
    """Between equally accurate networks, the one whose mistakes are the narrower wins."""
    true_class_mask = tf.one_hot(labels, tf.shape(scores)[1], on_value=-np.inf, off_value=0.0, axis=0)
    margins = _true_class_scores(scores, labels) - tf.reduce_max(scores + true_class_mask, axis=1)
    return _sums(tf.cast(margins > 0, tf.float32), tf.minimum(margins, 0.0))


def _cross_entropy(scores: Any, labels: Any) -> Any:
    log_likelihoods = _true_class_scores(scores, labels) - tf.reduce_logsumexp(scores, axis=1)
    return _sums(log_likelihoods, log_likelihoods)


def _absolute_error(scores: Any, labels: Any) -> Any:
    errors = scores - tf.transpose(labels)
    return -_sums(tf.reduce_mean(tf.abs(errors), axis=1), tf.reduce_mean(tf.square(errors), axis=1))


def _squared_error(scores: Any, labels: Any) -> Any:
    """The same two sums as `_absolute_error`, the other way round."""
    return _absolute_error(scores, labels)[:, ::-1]


def _sums(fitness: Any, tie_break: Any) -> Any:
    return tf.stack([tf.reduce_sum(fitness, axis=1), tf.reduce_sum(tie_break, axis=1)], axis=1)


_SUMS = {
    ("softmax", "accuracy"): _accuracy,
    ("softmax", "loss"): _cross_entropy,
    (None, "mae"): _absolute_error,
    (None, "loss"): _squared_error,
}
"""The objectives that are sums over samples, which the graph can add up, by the output's activation and their name."""

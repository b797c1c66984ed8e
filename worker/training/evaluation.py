"""Scores the winner on the test split."""

from collections.abc import Callable

import numpy as np

from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.evolution.fitness import load_fitness
from cnntune.worker.training.engines.predictor import Prediction, Predictor
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.tasks.base import Array

Measure = Callable[[Array], float]
"""A metric, on the test samples at the given rows."""

_RESAMPLES = 200
_RESAMPLED_VALUES = 20_000_000
_Z_95 = 1.959964


def evaluate_network(network: Network, feed: Feed, assignment: Assignment, workspace: Workspace) -> Evaluation | None:
    indices, task, recipe = feed.split.test, feed.task, assignment.plan.recipe(assignment.params)
    if not len(indices) or not network.takes_samples:
        return None
    predictor = Predictor(network, feed.device, own_loss=not recipe.softens_labels(feed.info))
    batch_size = (assignment.profile and assignment.profile.micro_batch_size) or 32
    prediction = predictor(feed, indices, min(batch_size, 1024), workspace.show_life)
    scores, labels, metrics = prediction.scores, prediction.labels, prediction.metrics(*task.metrics)
    name = objective = assignment.plan.objective.removeprefix("val_")
    if name == "fitness" and recipe.genetic.fitness is not None:
        fitness = load_fitness(workspace, recipe.genetic.fitness, task)
        metrics[name] = fitness(scores, labels)
        measure: Measure | None = lambda rows: fitness(scores[rows], labels[rows])  # noqa: E731
    elif (measure := _measure(name, prediction, network)) is None:
        # Only the user's own loop or step knows the objective.
        name = task.metrics[0]
        measure = _measure(name, prediction, network)
    assert measure is not None
    is_share = (name, feed.info.task) == ("accuracy", "classification")
    low, high = (
        _wilson(metrics[name], len(labels)) if is_share else _bootstrap(measure, metrics[name], scores, workspace)
    )
    return Evaluation(
        samples=len(labels),
        score=metrics[name],
        metric=None if name == objective else name,
        interval=(low, high),
        metrics={key: value for key, value in metrics.items() if np.isfinite(value)},
        **task.report(scores, labels, indices, feed.data.source),
    )


def _measure(name: str, prediction: Prediction, network: Network) -> Measure | None:
    task, compilation, outputs, labels = prediction.task, network.compilation, prediction.outputs, prediction.labels
    is_own = name != task.merit and name in prediction.own_metrics
    if is_own and outputs is not None and name in compilation.measure(outputs, labels):
        return lambda rows: compilation.measure(outputs[rows], labels[rows]).get(name, np.nan)
    return (lambda rows: task.measure(name, prediction.scores[rows], labels[rows])) if name in task.metrics else None


def _wilson(score: float, count: int) -> tuple[float, float]:
    """It stays honest near 100%."""
    weight = _Z_95**2 / count
    middle, reach = score + weight / 2, _Z_95 * np.sqrt((score * (1 - score) + weight / 4) / count)
    low, high = (middle - reach) / (1 + weight), (middle + reach) / (1 + weight)
    return max(0.0, min(score, low)), min(1.0, max(score, high))


def _bootstrap(measure: Measure, score: float, scores: Array, workspace: Workspace) -> tuple[float, float]:
    count, random, draws = len(scores), np.random.default_rng(0), []
    for _ in range(min(_RESAMPLES, 40 + _RESAMPLED_VALUES // scores.size)):
        draws.append(measure(random.integers(count, size=count)))
        workspace.show_life()
    # The reported loss may hold a weight penalty, which does not depend on the samples.
    low, high = np.nanpercentile(draws, [2.5, 97.5]) + (score - measure(np.arange(count)))
    return min(float(low), score), max(float(high), score)

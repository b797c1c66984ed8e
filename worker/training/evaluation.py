"""Scores the delivered model on samples that it has not learned from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.evolution.fitness import load_fitness
from cnntune.worker.training.engines.predictor import Prediction, Predictor
from cnntune.worker.training.judging import Judge, Labelled, Measure
from cnntune.worker.training.preparation.prepared import Prepared
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.tasks.base import Array, Task

_INTEGER_STEP = 1 / 256


class Scored(NamedTuple):
    evaluation: Evaluation
    rows: Array
    outputs: Array
    """What the delivered model gives for the samples at `rows`."""


def predict(network: Network, prepared: Prepared, indices: Array, workspace: Workspace) -> Prediction:
    """`indices` are those of packed samples."""
    assignment, feed = prepared.assignment, prepared.feed
    recipe = assignment.plan.recipe(assignment.params)
    predictor = Predictor(network, feed.device, own_loss=not recipe.softens_labels(feed.info))
    batch_size = (assignment.profile and assignment.profile.micro_batch_size) or 32
    return predictor(feed, feed.rows_of(indices), min(batch_size, 1024), workspace.show_life)


def evaluate(
    members: Sequence[tuple[Network, Prepared]], thresholds: Mapping[str, float], feed: Feed, workspace: Workspace
) -> Scored | None:
    """Of the members' mean, with classes chosen as `cnntune predict` chooses them."""
    (network, first), indices = members[0], unseen_rows([own.assignment for _, own in members], feed)
    assignment = first.assignment
    if not len(indices) or not network.takes_samples:
        return None
    prediction = _mean([predict(each, own, indices, workspace) for each, own in members], network)
    task, fitness_code = (
        feed.task.with_thresholds(thresholds),
        assignment.plan.recipe(assignment.params).genetic.fitness,
    )
    # The user's own recall or precision knows nothing of a threshold.
    overruled = set(task.metrics) - {"loss"} if thresholds else set()
    own = {name: value for name, value in prediction.own_metrics.items() if name not in overruled}
    prediction = replace(prediction, task=task, own_metrics=own)
    scores, labels, metrics = prediction.scores, prediction.labels, prediction.metrics(*task.metrics)
    name = objective = assignment.plan.objective.removeprefix("val_")
    if name == "fitness" and fitness_code is not None:
        fitness = load_fitness(workspace, fitness_code, task)
        metrics[name] = fitness(scores, labels)
        measure: Measure | None = lambda rows: fitness(scores[rows], labels[rows])  # noqa: E731
    elif (measure := _measure(name, prediction, network)) is None:
        # Only the user's own loop or step knows the objective.
        name = task.metrics[0]
        measure = _measure(name, prediction, network)
    assert measure is not None
    # Waveforms that sound alike do not look alike.
    compared = first.feed if feed.info.audio and first.feed.windows == 1 else feed
    judge = Judge(prediction, indices, feed, compared.data, workspace.show_life)
    return Scored(_report(judge, metrics, name, objective, measure), indices, task.predictions(scores))


def evaluate_scores(
    scores: Array,
    indices: Array,
    objective: str,
    thresholds: Mapping[str, float],
    feed: Labelled,
    show_life: Callable[[], None],
) -> Evaluation:
    """The same for a model of which only the scores for the samples at `indices` are known."""
    task, labels, objective = (
        feed.task.with_thresholds(thresholds),
        feed.labels(indices),
        objective.removeprefix("val_"),
    )
    prediction = Prediction(task, scores, labels, None, {}, 0.0, 0.0)
    name = task.known_metric(objective)
    judge = Judge(prediction, indices, feed, feed.data, show_life)
    metrics = prediction.metrics(*task.metrics)
    return _report(judge, metrics, name, objective, lambda rows: task.measure(name, scores[rows], labels[rows]))


def unseen_rows(members: Sequence[Assignment], feed: Feed) -> Array:
    """The test split. Without one, the validation samples serve, unless some member has learned from them."""
    if len(feed.split.test) or any(each.refit or each.fold is not None for each in members):
        return feed.split.test
    return feed.split.validation


def scores_of(outputs: Array, task: Task) -> Array:
    """From a delivered model's outputs. An integer file rounds a small probability to 0, which has no logarithm."""
    if task.rules.has_classes and not ((outputs > 0) & (outputs < _INTEGER_STEP)).any():
        outputs = outputs.clip(_INTEGER_STEP / 2, 1 - _INTEGER_STEP / 2)
    return task.scores(outputs.astype(np.float64))


def _report(judge: Judge, metrics: dict[str, float], name: str, objective: str, measure: Measure) -> Evaluation:
    """`name` is the metric that stands for the objective, and `measure` measures it."""
    prediction, feed, indices = judge.prediction, judge.feed, judge.indices
    task, scores, labels = prediction.task, prediction.scores, prediction.labels
    is_users_own = name in prediction.own_metrics and name != task.merit
    interval = judge.interval(measure, metrics[name], None if is_users_own else task.share_of(name, scores, labels))
    return Evaluation(
        split="test" if len(feed.split.test) else "validation",
        samples=len(labels),
        score=task.reported(name, metrics[name]),
        metric=None if name == objective else name,
        interval=(task.reported(name, interval[0]), task.reported(name, interval[1])),
        metrics={key: task.reported(key, value) for key, value in metrics.items() if np.isfinite(value)},
        guess=judge.guess(name, None if is_users_own else interval),
        unfamiliar=judge.unfamiliar(name, measure),
        warnings=tuple(judge.warnings()),
        **task.report(scores, labels, indices, feed.data.source),
    )


def _mean(predictions: Sequence[Prediction], network: Network) -> Prediction:
    first, readout = predictions[0], network.readout
    if len(predictions) == 1:
        return first
    mean = np.mean([first.task.predictions(each.scores) for each in predictions], axis=0)
    scores, outputs, own = first.task.scores(mean), None, {}
    if first.outputs is not None:
        outputs = readout.outputs(mean)
        measured = network.compilation.measure(outputs, first.labels)
        own = {name: value for name, value in measured.items() if name in first.own_metrics}
    return replace(first, scores=scores, outputs=outputs, own_metrics=own, penalty=0.0)


def _measure(name: str, prediction: Prediction, network: Network) -> Measure | None:
    task, compilation, outputs, labels = prediction.task, network.compilation, prediction.outputs, prediction.labels
    is_own = name != task.merit and name in prediction.own_metrics
    if is_own and outputs is not None and name in compilation.measure(outputs, labels):
        return lambda rows: compilation.measure(outputs[rows], labels[rows]).get(name, np.nan)
    return (lambda rows: task.measure(name, prediction.scores[rows], labels[rows])) if name in task.metrics else None

"""Scores the delivered model on samples that it has not learned from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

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
"""The probabilities that an 8-bit file gives are multiples of this."""
_DEFAULT_BATCH = 32
_LARGEST_BATCH = 1024
"""A prediction takes the trial's own micro-batch size, which is known to fit in memory, up to this."""


class Scored(NamedTuple):
    """A delivered model's evaluation, with the samples that it rests on."""

    evaluation: Evaluation
    rows: Array
    outputs: Array
    """What the delivered model gives for the samples at `rows`."""


def predict(network: Network, prepared: Prepared, indices: Array, workspace: Workspace) -> Prediction:
    """Runs a trained network on the packed samples at `indices`."""
    assignment, feed = prepared.assignment, prepared.feed
    recipe = assignment.plan.recipe(assignment.params)
    predictor = Predictor(network, feed.device, own_loss=not recipe.softens_labels(feed.info))
    batch_size = _DEFAULT_BATCH
    if assignment.profile and assignment.profile.micro_batch_size:
        batch_size = min(assignment.profile.micro_batch_size, _LARGEST_BATCH)
    return predictor(feed, feed.rows_of(indices), batch_size, workspace.show_life)


def evaluate(
    members: Sequence[tuple[Network, Prepared]], thresholds: Mapping[str, float], feed: Feed, workspace: Workspace
) -> Scored | None:
    """Evaluates the mean of the members' predictions, with classes chosen as `cnntune predict` chooses them.

    None where no unseen sample is left, or the network cannot be given samples.
    """
    network, first = members[0]
    plan = first.assignment.plan
    indices = unseen_rows([prepared.assignment for _, prepared in members], feed)
    if not len(indices) or not network.takes_samples:
        return None
    prediction = _mean([predict(each, prepared, indices, workspace) for each, prepared in members], network)
    prediction = _with_thresholds(prediction, feed.task, thresholds)
    task, scores, labels = prediction.task, prediction.scores, prediction.labels
    metrics = prediction.metrics(*task.metrics)

    name = objective = plan.objective.removeprefix("val_")
    fitness_code = plan.recipe(first.assignment.params).genetic.fitness
    measure: Measure | None
    if name == "fitness" and fitness_code is not None:
        fitness = load_fitness(workspace, fitness_code, task)
        metrics[name] = fitness(scores, labels)
        measure = _on_rows(fitness, prediction)
    else:
        measure = _measure(name, prediction, network)
    if measure is None:
        # Only the user's own loop or step knows the objective, so the task's default metric stands in.
        name = task.metrics[0]
        measure = _measure(name, prediction, network)
    assert measure is not None

    compared = feed.data
    if feed.info.audio and first.feed.windows == 1:
        # Waveforms that sound alike do not look alike, so likeness is judged on what the network was given.
        compared = first.feed.data
    judge = Judge(prediction, indices, feed, compared, workspace.show_life)
    return Scored(_report(judge, metrics, name, objective, measure), indices, task.predictions(scores))


def evaluate_scores(
    scores: Array,
    indices: Array,
    objective: str,
    thresholds: Mapping[str, float],
    feed: Labelled,
    show_life: Callable[[], None],
) -> Evaluation:
    """Evaluates a model of which only the scores for the samples at `indices` are known."""
    task = feed.task.with_thresholds(thresholds)
    objective = objective.removeprefix("val_")
    prediction = Prediction(task, scores, feed.labels(indices), None, {}, 0.0, 0.0)
    name = task.known_metric(objective)
    judge = Judge(prediction, indices, feed, feed.data, show_life)
    metrics = prediction.metrics(*task.metrics)
    return _report(judge, metrics, name, objective, _on_rows(partial(task.measure, name), prediction))


def unseen_rows(members: Sequence[Assignment], feed: Feed) -> Array:
    """The test samples. Without any, the validation samples serve, unless some member has learned from them."""
    if len(feed.split.test) or any(each.refit or each.fold is not None for each in members):
        return feed.split.test
    return feed.split.validation


def scores_of(outputs: Array, task: Task) -> Array:
    """The scores behind a delivered model's outputs."""
    may_be_rounded = not ((outputs > 0) & (outputs < _INTEGER_STEP)).any()
    if task.rules.has_classes and may_be_rounded:
        # An integer file rounds a small probability to 0, which has no logarithm.
        outputs = outputs.clip(_INTEGER_STEP / 2, 1 - _INTEGER_STEP / 2)
    return task.scores(outputs.astype(np.float64))


def _report(judge: Judge, metrics: dict[str, float], name: str, objective: str, measure: Measure) -> Evaluation:
    """`name` is the metric that stands for the objective, and `measure` measures it."""
    prediction, feed, indices = judge.prediction, judge.feed, judge.indices
    task, scores, labels = prediction.task, prediction.scores, prediction.labels
    if _is_users_own(name, prediction):
        interval = judge.interval(measure, metrics[name], None)
        guess = judge.guess(name, None)
    else:
        interval = judge.interval(measure, metrics[name], task.share_of(name, scores, labels))
        guess = judge.guess(name, interval)
    side: Literal["test", "validation"] = "test" if len(feed.split.test) else "validation"
    stand_in = None if name == objective else name
    return Evaluation(
        split=side,
        samples=len(labels),
        score=task.reported(name, metrics[name]),
        metric=stand_in,
        interval=(task.reported(name, interval[0]), task.reported(name, interval[1])),
        metrics={key: task.reported(key, value) for key, value in metrics.items() if np.isfinite(value)},
        guess=guess,
        unfamiliar=judge.unfamiliar(name, measure),
        warnings=tuple(judge.warnings()),
        **task.report(scores, labels, indices, feed.data.source),
    )


def _mean(predictions: Sequence[Prediction], network: Network) -> Prediction:
    """An ensemble's prediction. The user's own metrics are measured anew, where they can be."""
    first = predictions[0]
    if len(predictions) == 1:
        return first
    mean = np.mean([first.task.predictions(each.scores) for each in predictions], axis=0)
    outputs = None
    own_metrics = {}
    if first.outputs is not None:
        outputs = network.readout.outputs(mean)
        measured = network.compilation.measure(outputs, first.labels)
        own_metrics = {name: value for name, value in measured.items() if name in first.own_metrics}
    return replace(first, scores=first.task.scores(mean), outputs=outputs, own_metrics=own_metrics, penalty=0.0)


def _with_thresholds(prediction: Prediction, task: Task, thresholds: Mapping[str, float]) -> Prediction:
    own_metrics = prediction.own_metrics
    if thresholds:
        # The user's own recall or precision knows nothing of a threshold, so the task's takes its place.
        overruled = set(task.metrics) - {"loss"}
        own_metrics = {name: value for name, value in own_metrics.items() if name not in overruled}
    return replace(prediction, task=task.with_thresholds(thresholds), own_metrics=own_metrics)


def _is_users_own(name: str, prediction: Prediction) -> bool:
    """Whether the user's own code measured that metric. The merit is always the task's."""
    return name in prediction.own_metrics and name != prediction.task.merit


def _on_rows(metric: Callable[[Array, Array], float], prediction: Prediction) -> Measure:
    """A `Measure`, from a function of scores and labels."""
    return lambda rows: metric(prediction.scores[rows], prediction.labels[rows])


def _measure(name: str, prediction: Prediction, network: Network) -> Measure | None:
    """That metric as the user's compiled model measures it, or else as the task does. None if neither can."""
    compilation = network.compilation
    outputs, labels = prediction.outputs, prediction.labels
    if _is_users_own(name, prediction) and outputs is not None and name in compilation.measure(outputs, labels):
        return lambda rows: compilation.measure(outputs[rows], labels[rows]).get(name, np.nan)
    if name in prediction.task.metrics:
        return _on_rows(partial(prediction.task.measure, name), prediction)
    return None

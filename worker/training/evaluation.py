"""Scores the winner on the test split."""

from functools import partial

import keras

from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.tasks import TASKS
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Workspace
from cnntune.worker.training import scores
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.evolution.fitness import load_fitness
from cnntune.worker.training.engines.fast.losses import Head
from cnntune.worker.training.engines.fast.predictor import Predictor


def evaluate_model(
    model: keras.Model, feed: Feed, recipe: Recipe, objective: str, workspace: Workspace
) -> Evaluation | None:
    indices, info = feed.split.test, feed.info
    if not len(indices):
        return None
    prediction = Predictor(model, Head(model, info, recipe), feed.device)(feed, indices)
    assert prediction is not None
    names = [name.removeprefix("val_") for name in TASKS[info.task].metrics]
    metrics = prediction.metrics(*names)
    name = objective.removeprefix("val_")
    judge: scores.Metric = partial(scores.measure, name)
    if name == "fitness":
        assert recipe.genetic.fitness is not None
        judge = load_fitness(workspace, recipe.genetic.fitness)
        metrics[name] = judge(prediction.scores, prediction.labels)
    return scores.evaluation(prediction.scores, prediction.labels, indices, info, metrics, name, judge)

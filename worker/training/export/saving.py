"""Writes the winner as a plain Keras file, and scores it on the test split."""

import warnings
from functools import partial
from pathlib import Path

import keras
from keras import ops

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.tasks import TASKS
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Workspace
from cnntune.worker.training import scores
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.evolution.fitness import load_fitness
from cnntune.worker.training.engines.fast.losses import Head, gives_probabilities
from cnntune.worker.training.engines.fast.predictor import Predictor
from cnntune.worker.training.export.frontend import raw_input
from cnntune.worker.training.sources.building import leaves


def save_model(model: keras.Model, info: DatasetInfo, path: Path) -> None:
    """This makes `model` forget how it was compiled."""
    raw, features = raw_input(info)
    ends_well = info.task != "classification" or _ends_in_softmax(model)
    if features is raw and ends_well and not model.compiled:
        exported = model
    else:
        output = model(features)
        exported = keras.Model(raw, output if ends_well else _probabilities(model, output), name="exported")
    for part in exported._flatten_layers():
        if isinstance(part, keras.Model) and part.compiled:
            _forget_compilation(part)
    # Keras insists on the suffix, and the caller's path may be a temporary one.
    draft = path.with_name(f"{path.name}.draft.keras")
    with warnings.catch_warnings(action="ignore"):
        exported.save(draft)
    draft.replace(path)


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


def _ends_in_softmax(model: keras.Model) -> bool:
    *_, last = leaves(model)
    return isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax


def _probabilities(model: keras.Model, output: keras.KerasTensor) -> keras.KerasTensor:
    is_probability = gives_probabilities(model)
    if output.shape[-1] == 1:
        second = output if is_probability else keras.layers.Activation("sigmoid")(output)
        return keras.layers.Concatenate()([keras.layers.Rescaling(-1.0, 1.0)(second), second])
    return output / ops.sum(output, axis=-1, keepdims=True) if is_probability else keras.layers.Softmax()(output)


def _forget_compilation(model: keras.Model) -> None:
    model._metrics.clear()
    model.compiled = False
    for name in ("optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker", "_compile_config"):
        vars(model).pop(name, None)

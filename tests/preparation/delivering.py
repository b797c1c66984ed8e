"""Trains one point, and delivers it as a search would."""

from dataclasses import replace

import keras
import numpy as np

from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.model_file import add_card
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.wire.model_card import ModelCard
from tests.training.trials import assign, train


def with_model(assignment, model):
    spec = parse_spec(assignment.plan.spec.document() | {"model": model})
    return replace(assignment, plan=SearchPlan(spec, assignment.plan.info))


def on_backbone(data, backbone, head=None, **training):
    model = {"backbone": backbone}
    if head:
        model["head"] = head
    return with_model(assign(data, mixed_precision=False, **training), model)


def deliver(trainer, assignment, path, others=()):
    trial = train(trainer, assignment)
    test = trainer.export(assignment, trial.weights, path, evaluate=True, others=others)
    add_card(path, ModelCard(search_id="s", trial=1, data=assignment.plan.info))
    return trial, test


def plain_keras_loss(path, data):
    """The saved model's loss on the test split, from raw input, computed without cnntune's engines."""
    packed = PackedSet.open(data)
    rows, model = packed.split(0.2, 0.1, 0).test, keras.saving.load_model(path)
    outputs = np.asarray(model(packed.gather(rows).astype(np.float32).reshape(-1, *packed.info.input_shape)))
    if not packed.info.rules.has_classes:
        return np.mean((outputs - packed.y[rows]) ** 2)
    return -np.log(outputs[np.arange(len(rows)), packed.y[rows]]).mean()

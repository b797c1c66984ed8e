"""Runs trials on a trainer, as a worker would."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment
from cnntune.worker.training.sources import source_for

SMALL_CNN = [
    {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "relu"},
    {"type": "MaxPooling2D"},
    {"type": "Flatten"},
    {"type": "Dense", "units": 16, "activation": "relu"},
]
NOISY = [*SMALL_CNN, {"type": "Dropout", "rate": 0.3}, {"type": "GaussianNoise", "stddev": 0.1}]
EVERYTHING = {
    "epochs": 4,
    "schedule": {"type": "cosine", "warmup_epochs": 0.5},
    "label_smoothing": 0.1,
    "class_weights": "balanced",
    "augmentation": {"shift": 0.1, "rotation": 10, "mixup": 0.2},
}
HEADER = "import keras, keras_tuner as kt, numpy as np, tensorflow as tf; from keras import Input, Sequential, ops; from keras.layers import *\n"  # noqa: E501
_ids = itertools.count()


def pack(folder, x, y):
    np.savez(folder / "set.npz", x=x, y=y)
    import_dataset(folder / "set.npz", ImportOptions(), folder / "packed")
    return folder / "packed"


def assign(data, layers=SMALL_CNN, *, seed=1, objective=None, hypermodel=None, model=None, params=None, **training):
    """An assignment for a spec with this model. Any further arguments are keys of its `training` section."""
    spec = {
        "dataset": "data",
        "model": {"hypermodel": hypermodel, **(model or {})} if hypermodel else {"layers": layers},
        "training": {"epochs": 2, **training},
        "search": objective if isinstance(objective, dict) else {"objective": objective},
    }
    plan = SearchPlan(parse_spec(spec), PackedSet.open(data).info)
    return Assignment(plan, data, f"trial-{next(_ids)}", params or {}, seed)


def build(trainer, assignment):
    """The assignment's network, with its first weights."""
    return source_for(trainer._workspace, assignment.plan).build(assignment.params, assignment.seed)


def split_arrays(data, part):
    packed = PackedSet.open(data)
    rows = getattr(packed.split(0.2, 0.1, 0), part)
    return packed.x[rows], packed.y[rows]


@dataclass
class Recorder:
    """A monitor that keeps every epoch's metrics, and the last one's checkpoint, weights and profile."""

    pause_after: int | None = None
    curve: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    state: dict | None = None
    weights: dict | None = None
    profile: object = None
    finished: bool | None = None

    def on_steps(self, step, steps, samples_per_second):
        self.calls.append(step)
        return True

    def on_epoch(self, report):
        self.curve.append(report.metrics)
        self.state, self.weights, self.profile = report.state(), report.weights(), report.profile
        return report.epoch != self.pause_after


def train(trainer, assignment, state=None, pause_after=None):
    recorder = Recorder(pause_after)
    recorder.finished = trainer.train(assignment, state, recorder)
    return recorder

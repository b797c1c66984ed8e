"""The checkup's steps. Work that is new to a trainer, and runs TensorFlow's operations, gets one in `STEPS`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from cnntune.runtime.model_process import require_packages
from cnntune.spec.backbones.catalogue import CATALOGUE, ONE_OF_EACH_FAMILY, is_for_speech
from cnntune.spec.backbones.shortening import FEWEST_BLOCKS
from cnntune.spec.defaults.preparation import FOR_SPEECH
from cnntune.worker.training.checkup.bench import Bench, Numbers

_CNN = {
    "layers": [
        {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "relu"},
        {"type": "GlobalAveragePooling2D"},
    ]
}
_FOCAL: dict[str, Any] = {"focal_gamma": 2, "class_weights": {"1": 3}}
_FINE_TUNING: dict[str, Any] = {"optimizer": {"type": "SGD", "learning_rate": 1e-4}, "label_smoothing": 0.2}
"""A solved head fits so few samples perfectly, and only smoothed labels leave a gradient."""
_USERS_CODE = """
import keras
import tensorflow as tf

def build(hp):
    layers = [keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((10, 10, 3)), *layers])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model

def pipeline(hp, dataset, training):
    return dataset.map(lambda x, y: (tf.image.resize(x, (10, 10), "bicubic") / 255, y))
"""


def _focal_loss_in_fast(bench: Bench) -> Numbers:
    return bench.train(bench.assign(bench.pictures, _CNN, engine="fast", xla=False, **_FOCAL)).numbers


def _focal_loss_with_speedups(bench: Bench) -> Numbers:
    speedups: dict[str, Any] = {"mixed_precision": True, "xla": True}
    return bench.train(bench.assign(bench.tagged_pictures, _CNN, engine="keras", focal_gamma=2, **speedups)).numbers


def _parent(bench: Bench) -> Numbers:
    """As in population-based training: the child takes over the first epoch, and goes on at a rate of its own."""
    recipe: dict[str, Any] = {"engine": "keras", "epochs": 3, **_FOCAL}
    parent = bench.train(bench.assign(bench.pictures, _CNN, **recipe))
    child = bench.assign(bench.pictures, _CNN, optimizer={"type": "SGD", "learning_rate": 0.05}, **recipe)
    return bench.train(replace(child, inherited_epochs=1), parent.first_checkpoint).numbers


def _spectrogram_in_windows(bench: Bench) -> Numbers:
    preparation = {"spectrogram": "log_mel", "bands": 16, "window": 8}
    return bench.train_and_deliver(bench.assign(bench.clips, _CNN, engine="keras", preparation=preparation))


def _users_code(bench: Bench) -> Numbers:
    """A compiled hypermodel, as `cnntune.Tuner` sends, behind a pipeline that the delivered model has to imitate."""
    file = bench.workspace.code["own.py"] = bench.folder / "own.py"
    file.write_text(_USERS_CODE, encoding="utf-8")
    model = {"hypermodel": "own.py:build"}
    return bench.train_and_deliver(bench.assign(bench.pictures, model, engine="keras", pipeline="own.py:pipeline"))


def _suspects(bench: Bench) -> Numbers:
    trial = bench.train(bench.assign(bench.pictures, _CNN, engine="keras", epochs=1))
    review = bench.trainer.review(trial.trained, None, bench.export(trial))
    # Of two classes, a doubt starts at a half. Less that, the sum does not jump when rounding tips one sample over.
    return {"doubts": [sum(suspect.doubt - 0.5 for suspect in review.suspects)]}


def _integer_file(bench: Bench) -> Numbers:
    """Raises SetupError without the `export` extra."""
    require_packages("tflite")
    search = {"objective": "val_loss", "deploy": {"format": "tflite", "integer": True}}
    trial = bench.train(bench.assign(bench.pictures, _CNN, search, engine="keras", epochs=1))
    file = bench.folder / "integers.tflite"
    bench.trainer.write_file(trial.assignment, bench.export(trial), file)
    return {"losses": list(bench.trainer.validate_file(trial.trained, file))}


def _shortened(name: str, **keys: Any) -> dict[str, Any]:
    return {"name": name, "resolution": 32, "blocks": FEWEST_BLOCKS, **keys}


def _fine_tuning(name: str, bench: Bench) -> Numbers:
    """All of it is tuned, so that each of its operations runs forwards and backwards."""
    model = {"backbone": _shortened(name, fine_tune="all")}
    if is_for_speech(name):
        return bench.train_and_deliver(bench.assign(bench.clips, model, preparation=FOR_SPEECH, **_FINE_TUNING))
    return bench.train(bench.assign(bench.pictures, model, **_FINE_TUNING)).numbers


def _live_norms(bench: Bench) -> Numbers:
    """A step of its own, since the statistics move so far that they would hide a wrong gradient of another layer."""
    model = {"backbone": _shortened("mobilenet_v3_small", fine_tune=2, batch_norm="live")}
    return bench.train(bench.assign(bench.pictures, model, **_FINE_TUNING)).numbers


def _teacher(bench: Bench) -> Numbers:
    """The teacher takes the frozen pass. Batches of two sizes make a trace for any size, as a real epoch does."""
    model = {
        "backbone": _shortened("resnet18", fine_tune=3, zoom=1.5, pooling="covariance"),
        "head": {"flips": "horizontal"},
        "teacher": _shortened("mobilenet_v3_small"),
    }
    return bench.train(bench.assign(bench.pictures, model, batch_size=9, focal_gamma=2, **_FINE_TUNING)).numbers


STEPS: dict[str, Callable[[Bench], Numbers]] = {
    "focal loss and class weights, in `fast`": _focal_loss_in_fast,
    "focal loss on tags, in half precision with XLA": _focal_loss_with_speedups,
    "going on from a parent": _parent,
    "a spectrogram in windows": _spectrogram_in_windows,
    "a hypermodel with a pipeline": _users_code,
    "ranking suspects": _suspects,
    "an integer file": _integer_file,
    "live batch normalisation": _live_norms,
    "learning from a teacher": _teacher,
    **{f"fine-tuning {CATALOGUE[name].title}": partial(_fine_tuning, name) for name in ONE_OF_EACH_FAMILY},
}

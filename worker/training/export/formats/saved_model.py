"""TensorFlow's SavedModel, as TensorFlow Serving takes it."""

from pathlib import Path

import keras
import tensorflow as tf

from cnntune.spec.wire.model_card import CARD_NAME, ModelCard
from cnntune.worker.training.export.formats import Runner


def write(model: keras.Model, card: ModelCard, path: Path, *, int8: bool) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    # `model.export` would leave layers such as RandomFlip on.
    archive.add_endpoint(
        "serve",
        lambda samples: model(samples, training=False),
        input_signature=[tf.TensorSpec((None, *card.data.input_shape), name=model.inputs[0].name)],
    )
    archive.write_out(str(path), verbose=False)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / CARD_NAME).write_text(card.to_json(), encoding="utf-8")


def run(path: Path) -> Runner:
    saved = tf.saved_model.load(str(path))
    return lambda samples: saved.serve(samples).numpy()

"""Writes the winner as a plain Keras file."""

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import keras
from keras import ops

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.contract import Assignment
from cnntune.worker.training.engines.fast.losses import gives_probabilities
from cnntune.worker.training.export.frontend import with_front_end
from cnntune.worker.training.export.older_keras import without_newer_defaults
from cnntune.worker.training.export.parts import forget_compilation
from cnntune.worker.training.export.rebuilding import RECORD_NAME, BuildRecord
from cnntune.worker.training.sources.building import leaves

_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
# Keras quotes this in its error.
_NO_DESCRIPTION = {
    "class_name": "ModelWithoutConfig",
    "config": {"help": "Keras cannot describe this model. Give its code to `cnntune predict --code` or `export`."},
}


def save_model(network: keras.Model, info: DatasetInfo, path: Path, assignments: Sequence[Assignment] = ()) -> None:
    """This makes the models in `network` forget how they were compiled.

    `network` is the serving model of the one trial in `assignments`, or `parts.average` of theirs in that order.
    """
    model = with_front_end(giving_probabilities(network, info), info)
    forget_compilation(model)
    record = BuildRecord.of(model, assignments) if assignments and assignments[0].plan.source.is_code else None
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(path, "w") as archive:
        draft = Path(scratch, "draft.keras")
        try:
            with warnings.catch_warnings(action="ignore"):
                model.save(draft)
        except Exception as error:
            if record is None or isinstance(error, OSError):
                raise
            model.save_weights(Path(scratch, _WEIGHTS))
            archive.write(Path(scratch, _WEIGHTS), _WEIGHTS)
            archive.writestr(_CONFIG, json.dumps(_NO_DESCRIPTION))
        else:
            _copy_for_older_keras(draft, archive)
        if record:
            archive.writestr(RECORD_NAME, record.model_dump_json())


def _copy_for_older_keras(draft: Path, archive: zipfile.ZipFile) -> None:
    with zipfile.ZipFile(draft) as source:
        for member in source.infolist():
            if member.filename == _CONFIG:
                archive.writestr(_CONFIG, json.dumps(without_newer_defaults(json.loads(source.read(member)))))
                continue
            with source.open(member) as stored, archive.open(member.filename, "w", force_zip64=True) as copy:
                shutil.copyfileobj(stored, copy)


def giving_probabilities(model: keras.Model, info: DatasetInfo) -> keras.Model:
    *_, last = leaves(model)
    ends_well = isinstance(last, keras.layers.Softmax | keras.layers.Average)
    if info.task != "classification" or ends_well or getattr(last, "activation", None) is keras.activations.softmax:
        return model
    inputs = keras.Input(info.shape)
    return keras.Model(inputs, _probabilities(model, model(inputs)))


def _probabilities(model: keras.Model, output: keras.KerasTensor) -> keras.KerasTensor:
    is_probability = gives_probabilities(model)
    if output.shape[-1] == 1:
        second = output if is_probability else keras.layers.Activation("sigmoid")(output)
        return keras.layers.Concatenate()([keras.layers.Rescaling(-1.0, 1.0)(second), second])
    return output / ops.sum(output, axis=-1, keepdims=True) if is_probability else keras.layers.Softmax()(output)

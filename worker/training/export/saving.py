"""Writes the winner as a plain Keras file."""

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import keras

from cnntune.runtime.model_file import KERAS_CONFIG
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.export.frontend import in_target_units, with_front_end
from cnntune.worker.training.export.older_keras import without_newer_defaults
from cnntune.worker.training.export.parts import average, forget_compilation
from cnntune.worker.training.export.rebuilding import RECORD_NAME, BuildRecord
from cnntune.worker.training.lone_samples import with_stored_pairing
from cnntune.worker.training.preparation.prepared import Prepared
from cnntune.worker.training.sources.network import Network

_WEIGHTS = "model.weights.h5"
# Stored in place of the description of a model that Keras cannot describe. Plain Keras quotes it when it fails to load.
_NO_DESCRIPTION = {
    "class_name": "ModelWithoutConfig",
    "config": {"help": "Keras cannot describe this model. Give its code to `cnntune predict --code` or `export`."},
}


def save_model(members: Sequence[tuple[Network, Prepared]], plan: SearchPlan, path: Path) -> None:
    """Writes a model from raw input to the mean of the members' answers. Their own models become uncompiled."""
    takes_samples = all(network.takes_samples and prepared.is_repeatable for network, prepared in members)
    servings = []
    for network, prepared in members:
        serving = network.serving()
        if takes_samples:
            serving = prepared.around(serving)
        servings.append(serving)
    model = finished(average(servings), plan.info, takes_samples=takes_samples)
    record = None
    if plan.runs_code:
        record = BuildRecord.of(model, plan, members, takes_samples)
    write_model(model, path, record)


def finished(serving: keras.Model, info: DatasetInfo, *, takes_samples: bool = True) -> keras.Model:
    """Adds what the data set needs at either end: a waveform's spectrogram before, and the targets' units after."""
    model = in_target_units(with_stored_pairing(serving), info)
    if takes_samples:
        model = with_front_end(model, info)
    forget_compilation(model)
    return model


def write_model(model: keras.Model, path: Path, record: BuildRecord | None = None) -> None:
    """Writes a `.keras` archive. A model that Keras cannot describe is stored as its weights and its `record` alone."""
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
            archive.writestr(KERAS_CONFIG, json.dumps(_NO_DESCRIPTION))
        else:
            _copy_for_older_keras(draft, archive)
        if record:
            archive.writestr(RECORD_NAME, record.model_dump_json())


def _copy_for_older_keras(draft: Path, archive: zipfile.ZipFile) -> None:
    with zipfile.ZipFile(draft) as source:
        for member in source.infolist():
            if member.filename == KERAS_CONFIG:
                archive.writestr(KERAS_CONFIG, json.dumps(without_newer_defaults(json.loads(source.read(member)))))
                continue
            with source.open(member) as stored, archive.open(member.filename, "w", force_zip64=True) as copy:
                shutil.copyfileobj(stored, copy)

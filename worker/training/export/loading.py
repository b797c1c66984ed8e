"""Opens a delivered model. Keras stays in safe mode, so no code that is stored in the file runs."""

import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.runtime.hardware import Share
from cnntune.runtime.model_file import model_in, read_card
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.contract import Workspace
from cnntune.worker.training.export.probes import probe_samples
from cnntune.worker.training.export.rebuilding import BuildRecord
from cnntune.worker.training.sources.user_code.loader import load_names


class NeedsCodeError(InputError):
    """The model holds the user's own layers or functions, and their file was not given."""


def load_model(path: Path, code: Sequence[Path] = ()) -> keras.Model:
    """Opens a search's model, which takes raw input. `code` is the user's Python files, or folders of them.

    >>> load_model(Path("cnntune-out/best.keras"), code=[Path("nets.py")]).predict(pixels)
    """
    path = model_in(path)
    info = read_card(path).data
    with _as_keras_file(path) as keras_file:
        if record := BuildRecord.read(path):
            return _load_recorded(path, keras_file, info, record, _python_files(code))
        return _load_described(path, keras_file, _python_files(code))


def load_saved_again(path: Path, info: DatasetInfo, code: Sequence[Path] = ()) -> keras.Model:
    """Opens a search's model that plain Keras has saved again, and checks that it takes and gives what `info` says."""
    path = model_in(path)
    with _as_keras_file(path) as keras_file:
        model = _load_described(path, keras_file, _python_files(code))
    mend = "A card fits only a model with the same input and the same outputs."
    try:
        outputs = np.asarray(model(probe_samples(info, 2), training=False))
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        raise InputError(f"{path} does not take samples of shape {info.input_shape}. {mend}", "--card") from error
    if outputs.shape != (2, info.outputs):
        raise InputError(f"{path} gives shape {outputs.shape[1:]}, and the card {(info.outputs,)}. {mend}", "--card")
    are_probabilities = outputs.min() >= 0 and outputs.max() <= 1
    if info.rules.is_exclusive:
        are_probabilities = are_probabilities and np.allclose(outputs.sum(axis=1), 1, atol=0.01)
    if info.rules.has_classes and not are_probabilities:
        raise InputError(f"{path} does not give probabilities. End it in a softmax, or for tags a sigmoid.", "--card")
    return model


def _python_files(code: Sequence[Path]) -> list[Path]:
    files = []
    for place in code:
        if place.is_dir():
            files += sorted(place.glob("*.py"))
        else:
            files.append(place)
    return files


def _load_recorded(
    path: Path, keras_file: Path, info: DatasetInfo, record: BuildRecord, files: list[Path]
) -> keras.Model:
    """Loads a model that the user's code built: by Keras alone if that gives the recorded outputs, else by the code."""
    model = _load_without_code(keras_file)
    if model is not None and record.matches(model, info):
        return model
    same_name = [file for file in files if file.name == Path(record.file_name).name]
    # A file that is given alone may have been renamed.
    if not same_name and len(files) != 1:
        raise NeedsCodeError(f"{path} holds layers or functions of your own. Add --code {record.file_name}.")
    file = (same_name or files)[0]
    model = record.build(info, file)
    changed = f"{file} no longer builds the model in {path}"
    mend = f"Give {record.file_name} as it was during the search."
    try:
        model.load_weights(keras_file)
    except ValueError as error:
        raise InputError(f"{changed}: the weights do not fit. {mend}") from error
    if not record.matches(model, info):
        raise InputError(f"{changed}: it gives other outputs. {mend}")
    return model


def _load_without_code(keras_file: Path) -> keras.Model | None:
    try:
        return keras.saving.load_model(keras_file, compile=False, safe_mode=True)
    except (TypeError, ValueError, NotImplementedError):
        return None


def _load_described(path: Path, keras_file: Path, files: list[Path]) -> keras.Model:
    """Loads a model that has no record of its build. The user's classes and functions are found by name."""
    own = {name: value for file in files for name, value in _definitions(file).items()}
    try:
        return keras.saving.load_model(keras_file, custom_objects=own, compile=False, safe_mode=True)
    except (TypeError, ValueError, NotImplementedError) as error:
        if "Python lambda" in str(error):
            raise NeedsCodeError(
                f"{path} stores a lambda, which cnntune does not run, and no record of how to build it. "
                "If you trust the file, load it in Keras with safe_mode=False."
            ) from error
        if "Could not locate" in str(error):
            raise NeedsCodeError(
                f"{path} holds layers or functions of your own. Add --code with the file that defines them."
            ) from error
        raise InputError(f"Keras {keras.__version__} cannot open {path}. {_brief(error)}") from error


def _definitions(file: Path) -> dict[str, Any]:
    """The classes and functions that the file itself defines, by name."""
    workspace = Workspace(Share(threads=1), file.parent, {file.name: file})
    names = load_names(workspace, f"{file.name}:__name__", "--code", {})
    return {name: value for name, value in names.items() if getattr(value, "__module__", None) == names["__name__"]}


@contextmanager
def _as_keras_file(path: Path) -> Iterator[Path]:
    """A link to the model, for Keras, which insists on the suffix and would fetch a path that looks like a URL."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        keras_file = Path(scratch, "model.keras")
        keras_file.symlink_to(path.absolute())
        try:
            yield keras_file
        except (zipfile.BadZipFile, KeyError, OSError) as error:
            raise InputError(f"{path} is damaged ({_brief(error)}). Copy or download it again.") from error


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]

"""`cnntune predict` and `cnntune export`."""

import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnntune.cli.output.printing import say, show
from cnntune.cli.output.quiet import without_stderr
from cnntune.dataset.decoders.samples import read_sample
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.wire.model_card import CARD_NAME, ModelCard

if TYPE_CHECKING:
    from cnntune.worker.training.export.serving import ExportedModel

_BATCH = 64
_CLUTTER = (".db", ".ini", ".txt", ".md", ".csv", ".tsv", ".json", ".yaml")


def predict_files(model_path: Path, paths: list[Path], *, as_json: bool) -> None:
    """A file that cannot be read is named and passed over, and makes the command fail at its end."""
    model, info = _open(model_path)
    files = [file for path in paths for file in _files_in(path)]
    answers: list[dict[str, Any]] = []
    for start in range(0, len(files), _BATCH):
        samples = {}
        for file in files[start : start + _BATCH]:
            try:
                samples[file] = read_sample(file, info)
            except InputError as error:
                say(f"skipped: {error}", style="yellow")
        with without_stderr():
            outputs = model.predict(np.stack(list(samples.values()))).tolist() if samples else []
        answers += [_answer(file, output, info) for file, output in zip(samples, outputs, strict=True)]
    if as_json:
        print(json.dumps(answers, indent=2))
    else:
        show(*map(_line, answers))
    if len(answers) < len(files) or not files:
        raise InputError(f"{len(files) - len(answers)} of {len(files)} files could not be read.")


def export_saved_model(model_path: Path, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    model, info = _open(model_path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, without_stderr():
        difference = model.write_saved_model(Path(scratch, "model"), info)
        Path(scratch, "model").replace(folder)
    show(f"Wrote {folder}. Its outputs are within {difference:.1g} of the Keras model's.")


def _open(path: Path) -> tuple["ExportedModel", DatasetInfo]:
    path = path / "best.keras" if path.is_dir() else path
    try:
        with zipfile.ZipFile(path) as archive:
            card = ModelCard.model_validate_json(archive.read(CARD_NAME))
    except (OSError, zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(
            f"{path} is not a model from cnntune. Give a search's best.keras, as it was written."
        ) from None
    if card.format > ModelCard.model_fields["format"].default:
        raise InputError(f"{path} was written by a newer cnntune. Upgrade to use it.")
    with without_stderr():
        from cnntune.worker.training.export.serving import ExportedModel

        try:
            return ExportedModel(path), card.data
        except (TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{path} needs your own code, such as a Lambda layer: load it in Python. {cause}"
            ) from None


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        wanted = (name for name in sorted(names) if not name.startswith(".") and not name.lower().endswith(_CLUTTER))
        yield from (Path(parent, name) for name in wanted)


def _answer(file: Path, output: list[float], info: DatasetInfo) -> dict[str, Any]:
    if not info.classes:
        return {"path": str(file), "values": output}
    probabilities = dict(zip(info.classes, output, strict=True))
    label = max(probabilities, key=probabilities.__getitem__)
    return {"path": str(file), "label": label, "confidence": probabilities[label], "probabilities": probabilities}


def _line(answer: dict[str, Any]) -> str:
    if "values" in answer:
        return f"{answer['path']}  {'  '.join(f'{value:.6g}' for value in answer['values'])}"
    return f"{answer['path']}  {answer['label']}  {answer['confidence']:.3f}"

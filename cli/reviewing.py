"""`cnntune evaluate` and `cnntune explain`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from cnntune.cli.output.assessments import show_assessment
from cnntune.cli.output.printing import show, show_json
from cnntune.cli.predicting import open_model
from cnntune.client.progress import TransferBar
from cnntune.client.specs import LocalSpec
from cnntune.client.statuses import dense_matrix
from cnntune.runtime.model_file import model_in, read_card
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import InputError


def evaluate_model(paths: Sequence[Path], local: LocalSpec, code: Sequence[Path], *, as_json: bool) -> None:
    """Scores the first model on the spec's data, beside any second."""
    section = local.spec.dataset
    if local.data is None and not section.source.startswith("builtin:"):
        raise InputError(f"There is no file or folder {section.source!r}.")
    # A file that is no model is refused before TensorFlow loads.
    cards = [read_card(model_in(path)) for path in paths]
    models = [(path, open_model(path, code, None)) for path in paths]
    from cnntune.worker.training.review.evaluating import assess

    with TransferBar("Scoring", shown=True) as bar, redirect_stdout(sys.stderr):
        options = section.import_options.given()
        limits = Settings.load().limits
        assessment = assess(models, local.data or section.source, options, limits, bar.update)
    if not as_json:
        show_assessment(assessment, str(paths[-1]))
        return
    matrix: tuple[tuple[int, ...], ...] = ()
    if assessment.confusion_cells:
        matrix = tuple(map(tuple, dense_matrix(assessment.confusion_cells, len(cards[0].data.classes))))
    show_json(assessment.model_copy(update={"confusion_matrix": matrix}))


def explain_answer(path: Path, file: Path, out: Path, label: str | None, code: Sequence[Path]) -> None:
    """Writes a heat map for one file: drawn over the file, or by itself as an array."""
    is_array = out.suffix.lower() == ".npy"
    if not is_array and Image.registered_extensions().get(out.suffix.lower()) not in ("PNG", "JPEG", "WEBP"):
        raise InputError("Name a file that ends in .png, .jpg or .webp, or in .npy for the map alone.", "--out")
    if out.exists() and out.samefile(file):
        raise InputError("This is the file to explain. Name another.", "--out")
    # A file that is no model is refused before TensorFlow loads.
    read_card(model_in(path))
    model = open_model(path, code, None)
    from cnntune.worker.training.review.explaining import explain_file

    with redirect_stdout(sys.stderr):
        explanation = explain_file(model, file, label, Settings.load().limits)
    out.parent.mkdir(parents=True, exist_ok=True)
    if is_array:
        with out.open("wb") as written:
            np.save(written, explanation.heat)
    else:
        explanation.drawing().save(out)
    show(f"Wrote {out}: the evidence for {explanation.label!r}.")
    if not explanation.heat.any():
        show("No one part decides it: hiding any left the model as sure as before.")

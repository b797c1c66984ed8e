"""`cnntune export`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from cnntune.cli.output.printing import say, show, show_json
from cnntune.cli.output.quiet import without_stderr
from cnntune.cli.predicting import files_in, open_model, read_files
from cnntune.cli.programs import write_programs
from cnntune.client.roster import endings, read_roster
from cnntune.dataset.context import Array
from cnntune.runtime.model_file import model_in, read_card
from cnntune.runtime.model_process import require_packages
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import FORMAT_NAMES, Conversion, format_of

_MOST_CHECKED = 256
"""The most of the user's samples on which the converted model is compared with Keras. More would take longer."""


def export_model(
    model_path: Path,
    out: Path,
    code: Sequence[Path],
    check: Sequence[Path],
    *,
    card_from: Path | None,
    int8: bool,
    training_data: Sequence[Path],
    as_json: bool,
) -> None:
    """Converts a model, and compares its outputs with Keras'. `training_data` calibrates a whole-integer file."""
    if format_of(model_path) != "saved_model":
        raise InputError(f"{model_path} is already converted. Give the search's best.keras.")
    if int8 and training_data:
        raise InputError("This rounds only the weights, and --integer everything. Give one of them.", "--int8")
    _check_destination(out, _rounding_flag(int8=int8, integer=bool(training_data)))
    require_packages(format_of(out))
    card = read_card(model_in(card_from or model_path))
    samples = None
    if check:
        samples = _samples(files_in(check, card.data), card.data, _MOST_CHECKED, "--check")
    calibration_files = []
    if training_data:
        calibration_files = _without_held_out(files_in(training_data, card.data), model_path)
    model = open_model(model_path, code, card_from)
    with without_stderr(), redirect_stdout(sys.stderr):
        from cnntune.worker.training.export.converting import convert
        from cnntune.worker.training.export.integers.quantising import samples_wanted
        from cnntune.worker.training.export.predicting import DeliveredModel

    calibration = None
    if training_data:
        in_order = _samples(calibration_files, card.data, samples_wanted(card), "--integer")
        calibration = np.random.default_rng(0).permutation(in_order)
    assert isinstance(model, DeliveredModel)
    with without_stderr(), redirect_stdout(sys.stderr):
        conversion = convert(model, out, int8=int8, samples=samples, calibration=calibration)
    if as_json:
        show_json(conversion)
    elif check or training_data:
        _show(conversion, out, card, "of your samples")
    else:
        _show(conversion, out, card, "made-up samples")
    write_programs([out])
    if (int8 or training_data) and not check and not as_json:
        say("Add --check FOLDER to see what the rounding does to the answers on your own files.")


def _rounding_flag(*, int8: bool, integer: bool) -> str:
    """The flag that asked for 8 bits, or "" if neither did."""
    if int8:
        return "--int8"
    if integer:
        return "--integer"
    return ""


def _check_destination(out: Path, rounding_flag: str) -> None:
    if format_of(out) != "saved_model":
        if out.is_dir():
            raise InputError(f"{out} is a folder. Name a file.")
    elif rounding_flag:
        raise InputError(
            "A SavedModel keeps its full weights. Name a file that ends in .onnx or .tflite.", rounding_flag
        )
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Name a new folder.")


def _without_held_out(files: list[Path], model_path: Path) -> list[Path]:
    """Leaves out the validation and test files that the `samples.csv` beside a model names, unless none remain."""
    held_out = {row.path for row in read_roster(model_in(model_path).parent) if row.side != "train"}
    return [file for file in files if held_out.isdisjoint(endings(file))] or files


def _samples(files: list[Path], info: DatasetInfo, most: int, option: str) -> Array:
    """Reads up to `most` samples from the files. Of a sample with several windows, it takes the weightiest."""
    # Spread out, since files lie sorted by class.
    chosen = np.linspace(0, len(files) - 1, min(len(files), most)).round().astype(int)
    if named := list(islice(read_files((files[index] for index in chosen), info, []), most)):
        return np.stack([sample.inputs[sample.weights.argmax()] for sample in named])
    raise InputError("None of the files could be read.", option)


def _show(conversion: Conversion, out: Path, card: ModelCard, samples: str) -> None:
    name = FORMAT_NAMES[conversion.format]
    if conversion.int8:
        name += " with 8-bit weights"
    if conversion.integer:
        name += " in 8-bit integers"
    labels = ""
    if conversion.same_labels is not None:
        labels = f", and {conversion.same_labels} get the same label"
    show(
        f"Wrote {out}: {name}, {decimal(conversion.bytes)}, {conversion.milliseconds:.3g} ms for one sample.",
        f"On {conversion.samples} {samples}, its outputs are within {conversion.difference:.2g} of Keras'{labels}.",
    )
    if card.thresholds:
        thresholds = ", ".join(f"{name} from {threshold:.6g}" for name, threshold in card.thresholds.items())
        show(f"It gives probabilities. To label as `cnntune predict` does, choose {thresholds}.")

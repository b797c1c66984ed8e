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
from cnntune.dataset.context import Array
from cnntune.runtime.model_file import model_in, read_card
from cnntune.runtime.model_process import require_packages
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import FORMAT_NAMES, Conversion, format_of

_MOST_CHECKED = 256


def export_model(
    model_path: Path,
    out: Path,
    code: Sequence[Path],
    check: Sequence[Path],
    *,
    card_from: Path | None,
    int8: bool,
    as_json: bool,
) -> None:
    _check_destination(out, int8=int8)
    require_packages(format_of(out))
    card = read_card(model_in(card_from or model_path))
    samples = _samples(check, card.data) if check else None
    model = open_model(model_path, code, card_from)
    with without_stderr(), redirect_stdout(sys.stderr):
        from cnntune.worker.training.export.converting import convert

        conversion = convert(model, out, int8=int8, samples=samples)
    if as_json:
        show_json(conversion)
    else:
        _show(conversion, out, card, "of your samples" if check else "made-up samples")
    if conversion.format != "saved_model":
        _write_program(out, card)
    if int8 and not check and not as_json:
        say("Add --check FOLDER to see what the rounding does to the answers on your own files.")


def _write_program(out: Path, card: ModelCard) -> None:
    """One that is there and differs may hold the user's changes."""
    from cnntune.worker.training.export.program import program_path, program_text

    path, text = program_path(out), program_text(out, card).encode()
    if path.exists() and not (path.is_file() and path.read_bytes() == text):
        say(f"{path} is kept, though it is not the program for this model. Move it away and export again to get that.")
        return
    path.write_bytes(text)
    say(f"{path} runs it without cnntune, and shows how to prepare a file.")


def _check_destination(out: Path, *, int8: bool) -> None:
    if format_of(out) != "saved_model":
        if out.is_dir():
            raise InputError(f"{out} is a folder. Name a file.")
    elif int8:
        raise InputError("A SavedModel keeps its full weights. Name a file that ends in .onnx or .tflite.", "--int8")
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Name a new folder.")


def _samples(paths: Sequence[Path], info: DatasetInfo) -> Array:
    files = files_in(paths, info)
    # Spread out, since files lie sorted by class.
    chosen = np.linspace(0, len(files) - 1, min(len(files), _MOST_CHECKED)).round().astype(int)
    if named := list(islice(read_files((files[index] for index in chosen), info, []), _MOST_CHECKED)):
        return np.stack([sample.inputs[sample.weights.argmax()] for sample in named])
    raise InputError("None of the files could be read.", "--check")


def _show(conversion: Conversion, out: Path, card: ModelCard, samples: str) -> None:
    name = FORMAT_NAMES[conversion.format] + (" with 8-bit weights" if conversion.int8 else "")
    labels = "" if conversion.same_labels is None else f", and {conversion.same_labels} get the same label"
    show(
        f"Wrote {out}: {name}, {decimal(conversion.bytes)}, {conversion.milliseconds:.3g} ms for one sample.",
        f"On {conversion.samples} {samples}, its outputs are within {conversion.difference:.2g} of Keras'{labels}.",
    )
    if card.thresholds:
        thresholds = ", ".join(f"{name} from {threshold:.6g}" for name, threshold in card.thresholds.items())
        show(f"It gives probabilities. To label as `cnntune predict` does, choose {thresholds}.")

"""Writes beside an ONNX or LiteRT file the program that runs it."""

from collections.abc import Iterable
from pathlib import Path

from cnntune.cli.output.printing import say
from cnntune.runtime.model_file import read_card
from cnntune.spec.wire.shipping import format_of
from cnntune.worker.training.export.program import program_path, program_text


def write_programs(files: Iterable[Path]) -> list[Path]:
    """Writes a program for each ONNX or LiteRT file. One that exists and differs is kept: the user may have
    edited it.
    """
    written = []
    for model in (file for file in files if format_of(file) != "saved_model"):
        try:
            path = program_path(model)
            text = program_text(model, read_card(model)).encode()
        except ModuleNotFoundError:
            # Only the `export` extra reads an ONNX file's card, and a client need not have it.
            continue
        if path.exists() and not (path.is_file() and path.read_bytes() == text):
            say(f"{path} is kept, though it is not the program for this model. Move it away, and export again.")
            continue
        path.write_bytes(text)
        say(f"{path} runs it without cnntune, and shows how to prepare a file.")
        written.append(path)
    return written

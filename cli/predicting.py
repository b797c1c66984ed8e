"""`cnntune predict`."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from cnntune.cli.output.answers import print_csv, print_events, print_lines
from cnntune.cli.output.printing import say
from cnntune.cli.output.quiet import without_stderr
from cnntune.dataset.decoders.samples import Sample, samples_in
from cnntune.runtime.model_file import model_in, read_card
from cnntune.runtime.model_process import WITHOUT_GPU
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo

if TYPE_CHECKING:
    from cnntune.worker.training.export.carded import CardedModel

Form = Literal["text", "json", "csv"]

_NEVER_SAMPLES = (".db", ".ini", ".md", ".json", ".jsonl", ".yaml")
_TABLES = (".txt", ".csv", ".tsv", ".parquet")
"""In a folder, these are samples only for a model that was trained on a table."""


def predict_files(
    model_path: Path,
    paths: list[Path],
    code: Sequence[Path],
    form: Form,
    *,
    card_from: Path | None,
    gpu: bool,
    timeline: bool,
    least_sure: int | None,
) -> None:
    """Prints the model's answers. A file that cannot be read is skipped, and makes the command fail at its end."""
    info = read_card(model_in(card_from or model_path)).data
    files = files_in(paths, info)
    if timeline:
        from cnntune.dataset.timeline.reading import check_timeline

        check_timeline(info)
    model = open_model(model_path, code, card_from, gpu=gpu)
    unread: list[Path] = []
    if timeline:
        answers = _events(model, files, unread)
    else:
        # Answers that scroll by on the terminal show the progress by themselves.
        needs_bar = form == "json" or not sys.stdout.isatty() or bool(least_sure)
        answers = _answers(model, files, unread, least_sure, needs_bar=needs_bar)
    if form == "json":
        print(json.dumps(list(answers), indent=2))
    elif timeline:
        print_events(answers, as_csv=form == "csv")
    elif form == "csv":
        print_csv(answers, model.card.data)
    else:
        print_lines(answers, model.card.data)
    if unread:
        raise InputError(f"{len(unread)} of {len(files)} files could not be read.")


def open_model(path: Path, code: Sequence[Path], card_from: Path | None, *, gpu: bool = False) -> "CardedModel":
    """Loads a model of any format, without TensorFlow's start-up noise. `card_from` is a model whose card it takes."""
    if gpu:
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    else:
        os.environ.update(WITHOUT_GPU)
    with without_stderr(), redirect_stdout(sys.stderr):
        from cnntune.worker.training.export.predicting import open_any_model

        model = open_any_model(path, code, card_from)
    if card_from and model.card.thresholds:
        say("The card's thresholds were chosen for its own model, so this one's recall may differ.", style="yellow")
    return model


def files_in(paths: Sequence[Path], info: DatasetInfo) -> list[Path]:
    """The given files, and those in the given folders that may be samples."""
    ignored_suffixes: tuple[str, ...] = _NEVER_SAMPLES
    if not info.table:
        ignored_suffixes += _TABLES
    if files := [file for path in paths for file in _walk(path, ignored_suffixes)]:
        return files
    raise InputError(f"There are no samples in {', '.join(map(str, paths))}. Name files, or a folder that holds some.")


def read_files(files: Iterable[Path], info: DatasetInfo, unread: list[Path]) -> Iterator[Sample]:
    """Yields the files' samples, of which a table holds many. Each file that fails is added to `unread`."""
    limits = Settings.load().limits
    for file in files:
        try:
            yield from samples_in(file, info, limits)
        except InputError as error:
            say(f"skipped: {error}", style="yellow")
            unread.append(file)


def _answers(
    model: "CardedModel", files: list[Path], unread: list[Path], least_sure: int | None, *, needs_bar: bool
) -> Iterator[dict[str, Any]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = not (needs_bar and console.is_terminal)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden) as progress:
        samples = read_files(progress.track(files, description="Predicting"), model.card.data, unread)
        if least_sure:
            from cnntune.worker.training.review import unsure

            with redirect_stdout(sys.stderr):
                answers = unsure.least_sure(model, samples, least_sure)
            progress.stop()
            yield from answers
        while batch := list(islice(samples, model.batch_size)):
            # What the user's layers print must not get into the answers.
            with redirect_stdout(sys.stderr):
                answers = model.answers(batch)
            yield from answers


def _events(model: "CardedModel", files: list[Path], unread: list[Path]) -> Iterator[dict[str, Any]]:
    from cnntune.worker.training.export.timeline import Timeline

    for file in files:
        try:
            yield from Timeline(model, file)
        except InputError as error:
            say(f"skipped: {error}", style="yellow")
            unread.append(file)


def _walk(path: Path, ignored_suffixes: tuple[str, ...]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        wanted = (
            name for name in sorted(names) if not name.startswith(".") and not name.lower().endswith(ignored_suffixes)
        )
        yield from (Path(parent, name) for name in wanted)

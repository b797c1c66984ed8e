"""Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table

from cnntune.client.leaderboard import format_count, format_params, format_score, leaderboard, plain
from cnntune.spec.language.space import Parameter
from cnntune.spec.network.layers.base import format_shape
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.tasks import TASKS
from cnntune.spec.text.counting import counted
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.payloads import CheckReport, LayerSummary, SearchStatus, Trial
from cnntune.spec.wire.reports import Evaluation

Result = TypeVar("Result")

_LISTED = 20
_LISTED_CLASSES = 100
_PIPE_WIDTH = 160
"""Where there is no terminal to ask, Rich would fold tables at 80 columns."""


def say(text: str, style: str = "") -> None:
    """Prints a remark on standard error."""
    Console(stderr=True, highlight=False).print(plain(text), style=style, soft_wrap=True)


def show(*parts: str | Table) -> None:
    """Prints results on standard output."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    for part in parts:
        if isinstance(part, str):
            console.print(plain(part), soft_wrap=True)
        else:
            console.print(part, soft_wrap=False)


def show_json(payload: object) -> None:
    """Prints JSON in ASCII, which every locale can print."""
    print(to_json(payload, indent=2, ensure_ascii=True).decode())


def show_either(result: Result, show_text: Callable[[Result], None], *, as_json: bool) -> None:
    """Prints a result as JSON, or else as text."""
    if as_json:
        show_json(result)
    else:
        show_text(result)


def show_csv(text: str) -> None:
    """Prints a table in UTF-8 whatever the locale, as the files in `--out` are written."""
    sys.stdout.buffer.write(text.encode())


def table(headings: list[str], rows: list[list[str]]) -> Table:
    grid = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


def show_result(status: SearchStatus, trials: list[Trial], out: Path | None = None) -> None:
    """Prints a search's leaderboard, its winner and its verdict. `out` is the folder that holds its model."""
    state = str(status.state)
    if status.stop_reason:
        state += f" ({status.stop_reason})"
    show(f"{status.name}: {state}, {counted(status.trial_count, 'trial')} in {status.seconds:.0f} s")
    show(leaderboard(status, trials), *filter(None, [status.waiting_for]))
    best = status.best
    if best is None:
        return
    show(f"Best: trial {best.number}, {status.objective} {format_score(best.score)} at epoch {best.epoch}")
    evaluation = status.evaluation
    # The verdict says in words what a pretrained model is, which its parameters do not.
    is_described = evaluation and evaluation.verdict and "backbone" in status.spec.get("model", {})
    if best.params and not is_described:
        show(f"  {format_params(best.params)}")
    if profile := next(trial.profile for trial in trials if trial.number == best.number):
        show(*(f"Speed: {advice}" for advice in profile.advice))
    if status.delivery:
        show(*status.delivery.summary)
    if evaluation:
        _show_evaluation(evaluation, status.objective)
    if out:
        show(f"Model: {_model_files(evaluation, out)}")


def _show_evaluation(evaluation: Evaluation, objective: str) -> None:
    low, high = map(format_score, evaluation.interval)
    metric = evaluation.metric or objective.removeprefix("val_")
    certainty = f"95% interval {low} to {high}, {counted(evaluation.samples, 'sample')}"
    show(f"{evaluation.split.capitalize()} {metric}: {format_score(evaluation.score)} ({certainty})")
    for finding in evaluation.verdict:
        if finding.tone == "plain":
            show(finding.text)
        else:
            show(f"warning: {finding.text}")
    show(*(f"warning: {warning}" for warning in evaluation.warnings))


def _model_files(evaluation: Evaluation | None, out: Path) -> str:
    formats = ["keras"]
    if evaluation and evaluation.file and evaluation.file.format != "keras":
        formats.insert(0, evaluation.file.format)
    return ", ".join(str(out / f"best.{file_format}") for file_format in formats)


def show_check(report: CheckReport) -> None:
    outputs = "regression"
    if report.classes:
        outputs = f"{len(report.classes)} {report.data.rules.outputs}"
    show(f"The spec is valid. Input {format_shape(report.shape)}, {outputs}.", *filter(None, [report.input_scaling]))
    if parameters := report.space.parameters:
        show(
            table(["parameter", "values", "only if"], [[each.name, str(each), _condition(each)] for each in parameters])
        )
    for label, spread in (("Weights", report.parameter_count), ("FLOPs for one sample", report.flops)):
        if spread:
            smallest, median, largest = map(format_count, (spread.smallest, spread.median, spread.largest))
            if smallest == largest:
                show(f"{label}: {median}")
            else:
                show(f"{label}: {smallest} to {largest}, median {median}")
    if report.layers:
        show("A model of median size:", layer_table(report.layers))
    show(*(f"warning: {warning}" for warning in report.warnings))


def layer_table(layers: list[LayerSummary]) -> Table:
    rows = [
        [
            layer.name,
            layer.type,
            format_shape(layer.output_shape),
            f"{layer.parameter_count:,}",
            format_count(layer.flops),
        ]
        for layer in layers
    ]
    return table(["layer", "type", "output", "weights", "FLOPs"], rows)


def show_dataset(info: DatasetInfo | StoredDataset) -> None:
    show(f"{counted(info.samples, 'sample')} of {format_shape(info.shape)} ({info.kind}), for {info.task}")
    show(*filter(None, [info.origin]))
    if isinstance(info, DatasetInfo) and info.table:
        columns = list(info.table.columns)
        listed = columns
        if len(columns) > _LISTED:
            listed = [*columns[:3], "...", columns[-1]]
        show(f"The model takes {len(columns):,} of the columns: {', '.join(listed)}")
    if audio := info.audio:
        show(f"The model takes waveforms of {audio.length:,} values at {audio.sample_rate:,} Hz.")
    if info.task and info.classes:
        heading = TASKS[info.task].output
        rows = [[name, f"{count:,}"] for name, count in list(info.classes.items())[:_LISTED_CLASSES]]
        show(table([heading, "samples"], rows))
    if len(info.classes) > _LISTED_CLASSES:
        show(f"... and {len(info.classes) - _LISTED_CLASSES:,} more classes")
    show(*(f"skipped {file.path}: {file.reason}" for file in info.skipped[:_LISTED]))
    if info.skipped_count > _LISTED:
        show(f"... and {info.skipped_count - _LISTED:,} more; --json lists the first thousand")
    show(*(f"warning: {warning}" for warning in info.warnings))


def _condition(parameter: Parameter) -> str:
    """When a conditional parameter is used, in words."""
    return "; or ".join(
        ", ".join(f"{name} is {' or '.join(map(str, values))}" for name, values in condition.items())
        for condition in parameter.when
    )

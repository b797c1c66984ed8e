"""Results go to standard output, and everything else to standard error."""

import sys
from pathlib import Path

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

_LISTED = 20
_PIPE_WIDTH = 160


def say(text: str, style: str = "") -> None:
    Console(stderr=True, highlight=False).print(plain(text), style=style, soft_wrap=True)


def show(*parts: str | Table) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    for part in parts:
        console.print(plain(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def show_json(payload: object) -> None:
    """In ASCII, which every locale can print."""
    print(to_json(payload, indent=2, ensure_ascii=True).decode())


def show_csv(text: str) -> None:
    """In UTF-8 whatever the locale, as the files in `--out` are."""
    sys.stdout.buffer.write(text.encode())


def table(headings: list[str], rows: list[list[str]]) -> Table:
    grid = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


def show_result(status: SearchStatus, trials: list[Trial], out: Path | None = None) -> None:
    reason = f" ({status.stop_reason})" if status.stop_reason else ""
    show(f"{status.name}: {status.state}{reason}, {counted(status.trial_count, 'trial')} in {status.seconds:.0f} s")
    show(leaderboard(status, trials), *filter(None, [status.waiting_for]))
    if (best := status.best) is None:
        return
    show(f"Best: trial {best.number}, {status.objective} {format_score(best.score)} at epoch {best.epoch}")
    evaluation = status.evaluation
    verdict = evaluation.verdict if evaluation else ()
    # The verdict says in words what a pretrained model is, which its parameters do not.
    if best.params and not (verdict and "backbone" in status.spec.get("model", {})):
        show(f"  {format_params(best.params)}")
    profile = next(trial.profile for trial in trials if trial.number == best.number)
    show(*(f"Speed: {advice}" for advice in (profile.advice if profile else ())))
    show(*(status.delivery.summary if status.delivery else ()))
    if evaluation:
        low, high = map(format_score, evaluation.interval)
        metric = evaluation.metric or status.objective.removeprefix("val_")
        certainty = f"95% interval {low} to {high}, {counted(evaluation.samples, 'sample')}"
        show(f"{evaluation.split.capitalize()} {metric}: {format_score(evaluation.score)} ({certainty})")
        show(*(f"{'warning: ' if finding.tone != 'plain' else ''}{finding.text}" for finding in verdict))
        show(*(f"warning: {warning}" for warning in evaluation.warnings))
    formats = dict.fromkeys([evaluation.file.format if evaluation and evaluation.file else "keras", "keras"])
    show(*([f"Model: {', '.join(str(out / f'best.{kind}') for kind in formats)}"] if out else []))


def show_check(report: CheckReport) -> None:
    outputs = f"{len(report.classes)} {report.data.rules.outputs}" if report.classes else "regression"
    show(f"The spec is valid. Input {format_shape(report.shape)}, {outputs}.", *filter(None, [report.input_scaling]))
    if parameters := report.space.parameters:
        show(
            table(["parameter", "values", "only if"], [[each.name, str(each), _condition(each)] for each in parameters])
        )
    for label, spread in (("Weights", report.parameter_count), ("FLOPs for one sample", report.flops)):
        if spread:
            smallest, median, largest = map(format_count, (spread.smallest, spread.median, spread.largest))
            show(f"{label}: {median}" if smallest == largest else f"{label}: {smallest} to {largest}, median {median}")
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
        *first, last = columns = info.table.columns
        listed = ", ".join(columns if len(columns) <= _LISTED else [*first[:3], "...", last])
        show(f"The model takes {len(columns):,} of the columns: {listed}")
    if audio := info.audio:
        show(f"The model takes waveforms of {audio.length:,} values at {audio.sample_rate:,} Hz.")
    if info.task and info.classes:
        heading = TASKS[info.task].output
        show(table([heading, "samples"], [[name, f"{count:,}"] for name, count in list(info.classes.items())[:100]]))
    if len(info.classes) > 100:
        show(f"... and {len(info.classes) - 100:,} more classes")
    show(*(f"skipped {file.path}: {file.reason}" for file in info.skipped[:_LISTED]))
    if info.skipped_count > _LISTED:
        show(f"... and {info.skipped_count - _LISTED:,} more; --json lists the first thousand")
    show(*(f"warning: {warning}" for warning in info.warnings))


def _condition(parameter: Parameter) -> str:
    return "; or ".join(
        ", ".join(f"{name} is {' or '.join(map(str, values))}" for name, values in condition.items())
        for condition in parameter.when
    )

"""Commands that need no server."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from cnntune.cli.options import (
    DEFAULT_OUT,
    AsJson,
    Corrections,
    Cpu,
    Dataset,
    DatasetOptions,
    Earlier,
    Format,
    Home,
    Integer,
    Megabytes,
    Milliseconds,
    Minutes,
    Out,
    SpecOrData,
    Workers,
)

app = typer.Typer()

_PANEL = "On this machine"
FromScratch = Annotated[bool, typer.Option("--from-scratch", help="Train from scratch, with no pretrained weights.")]


@app.command(rich_help_panel=_PANEL)
def run(
    spec_or_data: SpecOrData,
    dataset: Dataset = None,
    minutes: Minutes = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="The most trials, in place of the spec's max_trials.")
    ] = None,
    workers: Workers = None,
    cpu: Cpu = False,
    home: Home = None,
    out: Out = DEFAULT_OUT,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start anew, even if this search has run before.")] = False,
    from_scratch: FromScratch = False,
    settings: DatasetOptions = None,
    earlier: Earlier = None,
    corrections: Corrections = None,
    file_format: Format = None,
    integer: Integer = False,
    max_megabytes: Megabytes = None,
    max_milliseconds: Milliseconds = None,
) -> None:
    """Run one search on this machine, and print its leaderboard. Run the same command again to resume it.

    It needs no server, and keeps its workers' log in cnntune.log under --home.
    """
    from cnntune.worker.supervisor.forking import fork_server

    # Loading TensorFlow is the longest wait, so it begins before anything else is imported.
    with fork_server(os.environ) as forks:
        from cnntune.cli.running import run_search
        from cnntune.cli.spec_argument import read_spec_argument, with_dataset_options, with_earlier_results

        local = with_dataset_options(read_spec_argument(spec_or_data, dataset, minutes), settings)
        if trials:
            local = local.with_search(max_trials=trials)
        local = local.with_deploy(
            format=file_format, integer=integer, max_megabytes=max_megabytes, max_milliseconds=max_milliseconds
        )
        if from_scratch:
            local = local.from_scratch()
        local = with_earlier_results(local, earlier, corrections)
        run_search(local, workers, home, out, fresh=fresh, cpu=cpu, forks=forks)


@app.command(rich_help_panel=_PANEL)
def check(
    spec_or_data: SpecOrData,
    dataset: Dataset = None,
    minutes: Minutes = None,
    home: Home = None,
    settings: DatasetOptions = None,
    as_json: AsJson = False,
) -> None:
    """Validate a spec without training, and show its space and model sizes."""
    from cnntune.cli.checking import check_spec
    from cnntune.cli.output.printing import show_check, show_either
    from cnntune.cli.spec_argument import read_spec_argument, with_dataset_options

    local = with_dataset_options(read_spec_argument(spec_or_data, dataset, minutes), settings)
    show_either(check_spec(local, home), show_check, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="The data to read: a path, builtin:NAME, or a spec that names some.")
    ],
    settings: DatasetOptions = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print each sample's path, label, side and group.")] = False,
) -> None:
    """Show what a data set holds, and what is wrong with it."""
    from cnntune.cli.checking import imported
    from cnntune.cli.output.printing import show_csv, show_dataset, show_either
    from cnntune.cli.spec_argument import read_spec_argument, with_dataset_options
    from cnntune.dataset.packed.roster import roster_csv

    if as_json and as_csv:
        raise typer.BadParameter("Give --json or --csv, not both.")
    local = with_dataset_options(read_spec_argument(path), settings)
    with imported(local) as (info, folder):
        if as_csv:
            show_csv(roster_csv(folder, local.spec.dataset))
        else:
            show_either(info, show_dataset, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help="The data: a path, a stored name or builtin:digits.")],
    minutes: Annotated[float, typer.Option(help="The time budget in minutes that the space is sized for.")] = 10,
    template: Annotated[
        Literal["vgg", "residual", "separable", "1d"] | None,
        typer.Option(
            help="Write out this family of networks, to be trained from scratch.", show_default="chosen from the data"
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write. Give - to print the spec.")] = Path(
        "cnntune.yaml"
    ),
    home: Home = None,
    from_scratch: FromScratch = False,
) -> None:
    """Write a commented starter spec for your data."""
    from cnntune.cli.starter import write_starter_spec

    write_starter_spec(data, minutes, template, out, home, from_scratch=from_scratch)


@app.command(rich_help_panel=_PANEL)
def doctor(home: Home = None) -> None:
    """Check the installation, and measure this machine."""
    from cnntune.cli.doctor import examine
    from cnntune.cli.output.printing import show

    has_fault = False
    for finding in examine(home):
        show(f"{finding.verdict:<6}{finding.subject:<11}{finding.detail}")
        if finding.verdict == "fault":
            has_fault = True
    if has_fault:
        raise typer.Exit(1)

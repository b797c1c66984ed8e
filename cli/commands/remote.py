"""Commands against a server."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cnntune.cli.commands import datasets
from cnntune.cli.lookup import connect, find_search
from cnntune.cli.options import (
    DEFAULT_OUT,
    AsJson,
    Corrections,
    Dataset,
    Earlier,
    Format,
    Integer,
    Megabytes,
    Milliseconds,
    Minutes,
    Out,
    SpecOrData,
    Url,
)

if TYPE_CHECKING:
    from cnntune.spec.wire.payloads import Budget, SearchStatus, TrialDetail

app = typer.Typer()

_PANEL = "Against a server (CNNTUNE_URL, CNNTUNE_TOKEN)"
app.add_typer(datasets.app, name="datasets", rich_help_panel=_PANEL)

SearchName = Annotated[
    str, typer.Argument(metavar="SEARCH", help="A search's id, or a name for the newest search so called.")
]


class Limit(StrEnum):
    """A limit of a search's budget, as `--lift` spells it."""

    TRIALS = "trials"
    MINUTES = "minutes"
    TARGET = "target"


_BUDGETS: dict[Limit, "Budget"] = {Limit.TRIALS: "max_trials", Limit.MINUTES: "max_minutes", Limit.TARGET: "target"}


@app.command(rich_help_panel=_PANEL)
def submit(
    spec_or_data: SpecOrData,
    dataset: Dataset = None,
    minutes: Minutes = None,
    wait: Annotated[bool, typer.Option("--wait", help="Watch the search to its end, and show its results.")] = False,
    url: Url = None,
    as_json: AsJson = False,
    earlier: Earlier = None,
    corrections: Corrections = None,
    file_format: Format = None,
    integer: Integer = False,
    max_megabytes: Megabytes = None,
    max_milliseconds: Milliseconds = None,
) -> None:
    """Upload a spec's data to the server, start the search and print its id."""
    from cnntune.cli.output.printing import say, show_json
    from cnntune.cli.spec_argument import read_spec_argument, with_earlier_results

    local = read_spec_argument(spec_or_data, dataset, minutes)
    local = local.with_deploy(
        format=file_format, integer=integer, max_megabytes=max_megabytes, max_milliseconds=max_milliseconds
    )
    status = connect(url).submit(with_earlier_results(local, earlier, corrections)).status(brief=True)
    for warning in status.warnings:
        say(f"warning: {warning}", style="yellow")
    if not as_json:
        print(status.id)
    if wait:
        watch(status.id, url, as_json)
    elif as_json:
        show_json(status)


@app.command("list", rich_help_panel=_PANEL)
def list_searches(url: Url = None, as_json: AsJson = False) -> None:
    """List searches, newest first."""
    from cnntune.cli.output.listings import show_searches
    from cnntune.cli.output.printing import show_either

    show_either(connect(url).searches(brief=not as_json), show_searches, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def watch(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """Follow a search until it ends or is paused, and show its leaderboard. Ctrl-C leaves it running."""
    show(find_search(search, url).wait().id, url=url, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def show(
    search: SearchName,
    trial: Annotated[
        int | None,
        typer.Argument(min=1, help="A trial's number. Show that trial, with its epochs, layers, time and log."),
    ] = None,
    pareto: Annotated[
        Literal["parameter_count", "flops", "inference_ms"] | None,
        typer.Option(help="List the trials that no other beats in both score and this cost."),
    ] = None,
    best_spec: Annotated[
        bool, typer.Option("--best-spec", help="Print the winner as a spec with fixed values.")
    ] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Show a search's leaderboard, or one trial."""
    from cnntune.cli.output import listings, printing
    from cnntune.spec.text.writing import write_yaml

    handle = find_search(search, url)
    if trial:
        printing.show_either(handle.trial(trial), listings.show_trial, as_json=as_json)
    elif pareto:
        printing.show_either(handle.pareto_front(pareto), listings.show_front, as_json=as_json)
    elif best_spec and as_json:
        printing.show_json(handle.best_spec())
    elif as_json:
        printing.show_json(handle.record())
    elif best_spec:
        print(write_yaml(handle.best_spec()), end="")
    else:
        printing.show_result(handle.status(brief=True), handle.trials())


@app.command(rich_help_panel=_PANEL)
def pause(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """Pause a search. Running trials finish their epoch, and paused time uses no budget."""
    _show_state(find_search(search, url).pause(), as_json)


@app.command(rich_help_panel=_PANEL)
def resume(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """Resume a paused search."""
    _show_state(find_search(search, url).resume(), as_json)


@app.command(rich_help_panel=_PANEL)
def cancel(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """End a search for good. Its best model so far can still be downloaded."""
    _show_state(find_search(search, url).cancel(), as_json)


@app.command(rich_help_panel=_PANEL)
def extend(
    search: SearchName,
    trials: Annotated[int | None, typer.Option(help="The new total of trials, not the number to add.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The new total of minutes, not the number to add.")] = None,
    lift: Annotated[
        list[Limit] | None, typer.Option(help="A limit that is to hold no longer. It can be given several times.")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Give a search a larger budget, even a completed one. A limit that is spent and not raised is lifted."""
    _show_state(find_search(search, url).extend(trials, minutes, lift=[_BUDGETS[each] for each in lift or ()]), as_json)


@app.command(rich_help_panel=_PANEL)
def stop(
    search: SearchName,
    trial: Annotated[int, typer.Argument(help="The trial's number.")],
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Stop one trial. It keeps its score, and the search goes on."""
    _show_state(find_search(search, url).stop_trial(trial), as_json)


@app.command(rich_help_panel=_PANEL)
def download(
    search: SearchName,
    out: Out = DEFAULT_OUT,
    trial: Annotated[
        int | None, typer.Option(min=1, help="Save only the model of this kept trial, as trialN.keras.")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Save a search's best model and its results, as `cnntune run --out` does."""
    from cnntune.cli.output.printing import show_json
    from cnntune.cli.programs import write_programs

    handle = find_search(search, url)
    if trial:
        trial_model = out / f"trial{trial}.keras"
        paths = [handle.download_model(trial_model, trial=trial)]
    else:
        paths = handle.download(out)
    files = list(map(str, [*paths, *write_programs(paths)]))
    if as_json:
        show_json(files)
    else:
        print(*files, sep="\n")


@app.command(rich_help_panel=_PANEL)
def delete(
    search: Annotated[str, typer.Argument(metavar="SEARCH_ID", help="The search's id. A name is not accepted here.")],
    url: Url = None,
) -> None:
    """Delete a search that is not queued or running, with its files."""
    connect(url).search(search).delete()


@app.command(rich_help_panel=_PANEL)
def workers(url: Url = None, as_json: AsJson = False) -> None:
    """List the live workers, with what each is training."""
    from cnntune.cli.output.listings import show_workers
    from cnntune.cli.output.printing import show_either

    show_either(connect(url).workers(), show_workers, as_json=as_json)


def _show_state(changed: "SearchStatus | TrialDetail", as_json: bool) -> None:
    from cnntune.cli.output.printing import show_json

    if as_json:
        show_json(changed)
    else:
        print(changed.state)

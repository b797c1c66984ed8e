"""Commands against a server."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cnntune.cli.commands import datasets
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
    from cnntune.client.client import Client
    from cnntune.client.search import Search
    from cnntune.spec.wire.payloads import Budget, SearchStatus, TrialDetail

app = typer.Typer()

_PANEL = "Against a server (CNNTUNE_URL, CNNTUNE_TOKEN)"
app.add_typer(datasets.app, name="datasets", rich_help_panel=_PANEL)

SearchName = Annotated[str, typer.Argument(metavar="SEARCH", help="An id, or a name for the newest search so called.")]


class Limit(StrEnum):
    TRIALS = "trials"
    MINUTES = "minutes"
    TARGET = "target"


_BUDGETS: dict[Limit, "Budget"] = {Limit.TRIALS: "max_trials", Limit.MINUTES: "max_minutes", Limit.TARGET: "target"}


@app.command(rich_help_panel=_PANEL)
def submit(
    spec_or_data: SpecOrData,
    dataset: Dataset = None,
    minutes: Minutes = None,
    wait: Annotated[bool, typer.Option("--wait", help="Watch it to its end.")] = False,
    url: Url = None,
    as_json: AsJson = False,
    earlier: Earlier = None,
    corrections: Corrections = None,
    file_format: Format = None,
    integer: Integer = False,
    max_megabytes: Megabytes = None,
    max_milliseconds: Milliseconds = None,
) -> None:
    """Upload a spec's data, start the search and print its id."""
    from cnntune.cli.output.printing import say, show_json
    from cnntune.cli.spec_argument import going_on, read_spec_argument

    local = read_spec_argument(spec_or_data, dataset, minutes)
    local = local.with_deploy(
        format=file_format, integer=integer, max_megabytes=max_megabytes, max_milliseconds=max_milliseconds
    )
    status = _client(url).submit(going_on(local, earlier, corrections)).status(brief=True)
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
    from cnntune.cli.output.printing import show_json

    (show_json if as_json else show_searches)(_client(url).searches(brief=not as_json))


@app.command(rich_help_panel=_PANEL)
def watch(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """Follow a search to its end. Ctrl-C leaves it running."""
    show(_search(search, url).wait().id, url=url, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def show(
    search: SearchName,
    trial: Annotated[int | None, typer.Argument(min=1, help="One trial: its epochs, layers, time and log.")] = None,
    pareto: Annotated[
        Literal["parameter_count", "flops", "inference_ms"] | None, typer.Option(help="The best trials for this cost.")
    ] = None,
    best_spec: Annotated[bool, typer.Option("--best-spec", help="The winner as a spec with fixed values.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Show a search's leaderboard, or one trial."""
    from cnntune.cli.output import listings, printing
    from cnntune.spec.text.writing import write_yaml

    handle = _search(search, url)
    if trial:
        (printing.show_json if as_json else listings.show_trial)(handle.trial(trial))
    elif pareto:
        (printing.show_json if as_json else listings.show_front)(handle.pareto_front(pareto))
    elif as_json:
        printing.show_json(handle.best_spec() if best_spec else handle.record())
    elif best_spec:
        print(write_yaml(handle.best_spec()), end="")
    else:
        printing.show_result(handle.status(brief=True), handle.trials())


@app.command(rich_help_panel=_PANEL)
def pause(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """Pause a search. Running trials finish their epoch."""
    _tell(_search(search, url).pause(), as_json)


@app.command(rich_help_panel=_PANEL)
def resume(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """Resume a paused search."""
    _tell(_search(search, url).resume(), as_json)


@app.command(rich_help_panel=_PANEL)
def cancel(search: SearchName, url: Url = None, as_json: AsJson = False) -> None:
    """End a search for good. Its best model so far is kept."""
    _tell(_search(search, url).cancel(), as_json)


@app.command(rich_help_panel=_PANEL)
def extend(
    search: SearchName,
    trials: Annotated[int | None, typer.Option(help="The new total.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The new total.")] = None,
    lift: Annotated[list[Limit] | None, typer.Option(help="A limit that is to hold no longer.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Give a search, finished or not, a larger budget."""
    _tell(_search(search, url).extend(trials, minutes, lift=[_BUDGETS[each] for each in lift or ()]), as_json)


@app.command(rich_help_panel=_PANEL)
def stop(search: SearchName, trial: int, url: Url = None, as_json: AsJson = False) -> None:
    """Stop one trial. The search goes on."""
    _tell(_search(search, url).stop_trial(trial), as_json)


@app.command(rich_help_panel=_PANEL)
def download(
    search: SearchName,
    out: Out = DEFAULT_OUT,
    trial: Annotated[int | None, typer.Option(min=1, help="Only this kept trial's model, as trialN.keras.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Save a search's best model and results."""
    from cnntune.cli.output.printing import show_json
    from cnntune.cli.programs import write_programs

    handle = _search(search, url)
    paths = [handle.download_model(out / f"trial{trial}.keras", trial=trial)] if trial else handle.download(out)
    files = list(map(str, [*paths, *write_programs(paths)]))
    show_json(files) if as_json else print(*files, sep="\n")


@app.command(rich_help_panel=_PANEL)
def delete(search: Annotated[str, typer.Argument(metavar="SEARCH_ID")], url: Url = None) -> None:
    """Delete a search that is not running, with its files."""
    _client(url).search(search).delete()


@app.command(rich_help_panel=_PANEL)
def workers(url: Url = None, as_json: AsJson = False) -> None:
    """List the live workers."""
    from cnntune.cli.output.listings import show_workers
    from cnntune.cli.output.printing import show_json

    (show_json if as_json else show_workers)(_client(url).workers())


def _client(url: str | None) -> "Client":
    from cnntune.client.client import Client

    return Client(url)


def _search(id_or_name: str, url: str | None) -> "Search":
    from cnntune.spec.errors import NotFoundError, suggest

    client = _client(url)
    try:
        return client.search(client.search(id_or_name).status(brief=True).id)
    except NotFoundError as error:
        ids = {status.name: status.id for status in reversed(client.searches(brief=True))}
        if id_or_name not in ids:
            raise NotFoundError(f"{error} {suggest(id_or_name, ids)}") from None
        return client.search(ids[id_or_name])


def _tell(changed: "SearchStatus | TrialDetail", as_json: bool) -> None:
    from cnntune.cli.output.printing import show_json

    show_json(changed) if as_json else print(changed.state)

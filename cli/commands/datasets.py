"""`cnntune datasets`."""

from typing import TYPE_CHECKING, Annotated

import typer

from cnntune.cli.options import AsJson, Url

if TYPE_CHECKING:
    from cnntune.client.client import Client

app = typer.Typer(help="Upload, list, show, rename and delete stored data sets.", no_args_is_help=True)


@app.command("upload")
def upload_dataset(
    path: Annotated[str, typer.Argument(help="Data, or a spec whose data and options are meant.")],
    name: str | None = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Store a data set, so that specs can name it."""
    from cnntune.cli.output.printing import say
    from cnntune.cli.spec_argument import read_spec_argument

    local = read_spec_argument(path)
    options = local.spec.dataset.import_options.given()
    client = _client(url)
    holders = {taken: each.id for each in client.datasets() for taken in each.names}
    stored = client.upload_dataset(local.data or local.spec.dataset.source, name, **options)
    for moved in (taken for taken in stored.names if holders.get(taken, stored.id) != stored.id):
        say(f"{moved!r} now names this data set. The one that it named before is still stored, as {holders[moved]}.")
    show_dataset(stored.id, url, as_json)


@app.command("list")
def list_datasets(url: Url = None, as_json: AsJson = False) -> None:
    """List stored data sets, newest first."""
    from cnntune.cli.output.listings import show_datasets
    from cnntune.cli.output.printing import show_json

    (show_json if as_json else show_datasets)(_client(url).datasets())


@app.command("show")
def show_dataset(name_or_id: str, url: Url = None, as_json: AsJson = False) -> None:
    """Show what a stored data set holds."""
    from cnntune.cli.output import printing

    stored = _client(url).dataset(name_or_id)
    if as_json:
        printing.show_json(stored)
        return
    printing.show(f"{stored.name} ({stored.id}): {stored.error or stored.state}")
    if stored.samples:
        printing.show_dataset(stored)


@app.command("rename")
def rename_dataset(
    name_or_id: str,
    name: str,
    replace: Annotated[bool, typer.Option("--replace", help="Take the name even if another data set has it.")] = False,
    url: Url = None,
) -> None:
    """Give a data set another name."""
    _client(url).rename_dataset(name_or_id, name, replace=replace)


@app.command("delete")
def delete_dataset(name_or_id: str, url: Url = None) -> None:
    """Delete a data set that no search uses, with its files."""
    _client(url).delete_dataset(name_or_id)


def _client(url: str | None) -> "Client":
    from cnntune.client.client import Client

    return Client(url)

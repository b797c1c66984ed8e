"""`cnntune datasets`."""

from typing import Annotated

import typer

from cnntune.cli.lookup import connect
from cnntune.cli.options import AsJson, Url

app = typer.Typer(help="Upload, list, show, rename and delete stored data sets.", no_args_is_help=True)
NameOrId = Annotated[str, typer.Argument(help="A stored data set's name or id.")]


@app.command("upload")
def upload_dataset(
    path: Annotated[str, typer.Argument(help="The data to store, or a spec whose data and import options are used.")],
    name: Annotated[
        str | None,
        typer.Option(
            help="The name that specs can call it by. Any other data set that has this name loses it.",
            show_default="the file's or folder's",
        ),
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Store a data set, so that specs can name it."""
    from cnntune.cli.output.printing import say
    from cnntune.cli.spec_argument import read_spec_argument

    local = read_spec_argument(path)
    options = local.spec.dataset.import_options.given()
    client = connect(url)
    holders = {each_name: each.id for each in client.datasets() for each_name in each.names}
    stored = client.upload_dataset(local.data or local.spec.dataset.source, name, **options)
    for moved in (each_name for each_name in stored.names if holders.get(each_name, stored.id) != stored.id):
        say(f"{moved!r} now names this data set. The one that it named before is still stored, as {holders[moved]}.")
    show_dataset(stored.id, url, as_json)


@app.command("list")
def list_datasets(url: Url = None, as_json: AsJson = False) -> None:
    """List stored data sets, newest first."""
    from cnntune.cli.output.listings import show_datasets
    from cnntune.cli.output.printing import show_either

    show_either(connect(url).datasets(), show_datasets, as_json=as_json)


@app.command("show")
def show_dataset(name_or_id: NameOrId, url: Url = None, as_json: AsJson = False) -> None:
    """Show what a stored data set holds."""
    from cnntune.cli.output import printing

    stored = connect(url).dataset(name_or_id)
    if as_json:
        printing.show_json(stored)
        return
    printing.show(f"{stored.name} ({stored.id}): {stored.error or stored.state}")
    if stored.samples:
        printing.show_dataset(stored)


@app.command("rename")
def rename_dataset(
    name_or_id: NameOrId,
    name: Annotated[str, typer.Argument(help="The data set's new name.")],
    replace: Annotated[bool, typer.Option("--replace", help="Take the name even if another data set has it.")] = False,
    url: Url = None,
) -> None:
    """Give a stored data set another name."""
    connect(url).rename_dataset(name_or_id, name, replace=replace)


@app.command("delete")
def delete_dataset(name_or_id: NameOrId, url: Url = None) -> None:
    """Delete a data set that no search uses, with its files. Of several names, only the given one is deleted."""
    connect(url).delete_dataset(name_or_id)

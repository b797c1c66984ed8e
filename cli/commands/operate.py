"""Commands for whoever runs a server."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cnntune.cli.options import Code, Cpu, Home, Workers

if TYPE_CHECKING:
    from cnntune.models.database import Database

app = typer.Typer()
token = typer.Typer(help="Make, list and revoke API tokens.", no_args_is_help=True)

_PANEL = "Running a server"
app.add_typer(token, name="token", rich_help_panel=_PANEL)
_POLL_SECONDS = 0.5


@app.command(rich_help_panel=_PANEL)
def serve(
    home: Home = None,
    host: Annotated[
        str,
        typer.Option(
            help="The address to listen on. For any but loopback, first make a token with `cnntune token create`."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. With 0, a free one is chosen.")
    ] = 8000,
    workers: Workers = None,
    cpu: Cpu = False,
    code: Code = None,
) -> None:
    """Serve the API and the dashboard, with local workers."""
    from cnntune.api.owner import is_loopback
    from cnntune.cli.output.printing import say
    from cnntune.cli.stack.local import local_stack
    from cnntune.runtime.hardware import local_shares
    from cnntune.runtime.settings import Settings

    settings = Settings.load(home=home, code=code or None)
    with suppress(KeyboardInterrupt), local_stack(settings, local_shares(workers, cpu=cpu), (host, port)) as stack:
        # A server for the network is reached by another name, where people sign in with tokens of their own.
        address = stack.link() if is_loopback(host) else stack.url
        say(f"cnntune is serving at {address}")
        while True:
            stack.raise_if_failed()
            time.sleep(_POLL_SECONDS)


@app.command(rich_help_panel=_PANEL)
def worker(
    home: Home = None,
    gpu: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Train on the GPU with this number, and stop if it is not there.",
            show_default="the first, if any",
        ),
    ] = None,
    cpu: Cpu = False,
    gpu_memory_mb: Annotated[
        int | None, typer.Option(min=1, help="The most GPU memory to take, in MB, for workers that share a GPU.")
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="How many threads to train with.", show_default="every core")
    ] = None,
    code: Code = None,
) -> None:
    """Run one worker of a fleet. It trains the searches of its pool until it is stopped."""
    from cnntune.models.database import Database
    from cnntune.runtime import hardware
    from cnntune.runtime.disk import claim_for_this_machine
    from cnntune.runtime.home import prepare_home
    from cnntune.runtime.logs import configure_logging
    from cnntune.runtime.settings import Settings
    from cnntune.worker.supervisor.loop import Supervisor

    if cpu and gpu is not None:
        raise typer.BadParameter("Give --cpu or --gpu, not both.")
    settings = Settings.load(home=home, code=code or None)
    prepare_home(settings.home)
    if file := Database(settings.database).file:
        claim_for_this_machine(file)
    configure_logging(settings)
    is_detected = gpu is None and not cpu and bool(hardware.visible_gpus())
    if is_detected:
        gpu = 0
    share = hardware.Share(threads or hardware.usable_cores(), gpu, gpu_memory_mb, is_detected)
    Supervisor(settings, share).run()


@app.command(rich_help_panel=_PANEL)
def migrate(home: Home = None) -> None:
    """Bring the database to this version's schema."""
    from cnntune.migrations.upgrade import upgrade
    from cnntune.models.database import Database
    from cnntune.runtime.home import prepare_home
    from cnntune.runtime.settings import Settings

    settings = Settings.load(home=home)
    prepare_home(settings.home)
    if upgrade(Database(settings.database)):
        print("The database is upgraded.")
    else:
        print("The database is up to date.")


@token.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="A name for the token, such as the person or machine that it is for.")],
    role: Annotated[
        Literal["read", "write"],
        typer.Option(help="Whether the token may only read, or may also submit, steer and delete."),
    ] = "write",
    home: Home = None,
) -> None:
    """Make a token for another person or machine, and print it. It is shown only this once."""
    from cnntune.models import tokens

    print(tokens.create(_database(home), name, role))


@token.command("list")
def list_tokens(home: Home = None) -> None:
    """Show each token's name and role."""
    from cnntune.models import tokens

    for row in tokens.every(_database(home)):
        role = "revoked" if row.revoked else row.role
        print(f"{row.name}\t{role}")


@token.command("revoke")
def revoke_token(name: Annotated[str, typer.Argument(help="The token's name.")], home: Home = None) -> None:
    """Revoke a token. It stops working within a second."""
    from cnntune.models import tokens

    tokens.revoke(_database(home), name)


def _database(home: Path | None) -> "Database":
    from cnntune.cli.stack.local import open_database
    from cnntune.runtime.settings import Settings

    return open_database(Settings.load(home=home))

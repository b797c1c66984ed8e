"""The `cnntune` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import codecs
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from cnntune.cli.commands import local, operate, remote, shipping

app = typer.Typer(
    help="Finds the best convolutional network for a labelled data set.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (local, shipping, remote, operate):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("cnntune"))
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command line. SIGTERM and SIGHUP stop a command as Ctrl-C does."""
    # At the default of 700, collections take a quarter of the time that the server's imports do.
    gc.set_threshold(20_000)
    # A last collection of TensorFlow's objects would add half a second to a command's end.
    atexit.register(gc.freeze)
    _write_any_character()
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) is not signal.SIG_IGN:
            signal.signal(stop_signal, signal.default_int_handler)
    try:
        app()
    except Exception as error:
        sys.exit(_report(error))


def _write_any_character() -> None:
    """Lets any name be printed. An ASCII locale is taken for one that was never set, and gets UTF-8."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if codecs.lookup(stream.encoding).name == "ascii":
                stream.reconfigure(encoding="utf-8")
            stream.reconfigure(errors="backslashreplace")


def _report(error: Exception) -> int:
    """Prints an expected error, and returns the exit status: 2 for bad input, 1 for anything else."""
    from cnntune.cli.extras import missing_extra
    from cnntune.cli.output.printing import say
    from cnntune.spec.errors import CnntuneError, ConflictError, InputError, NotFoundError

    if isinstance(error, ModuleNotFoundError):
        error = missing_extra(error)
    if not isinstance(error, CnntuneError | OSError):
        raise error
    say(f"error: {error}", style="red")
    if isinstance(error, InputError | NotFoundError | ConflictError):
        return 2
    return 1

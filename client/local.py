"""A private stack in a child process, so that the SDK itself imports no server."""

import json
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from cnntune.spec.errors import SetupError

_STOP_SECONDS = 30
"""How long the stack gets to stop its workers before it is killed."""


class PrivateStack:
    """The SDK's handle on a `cnntune.cli.stack.private` process. `stop()` ends it, as does garbage collection."""

    def __init__(self, home: Path | None, workers: int | None) -> None:
        folder = tempfile.TemporaryDirectory(prefix="cnntune-", ignore_cleanup_errors=True)
        self._code = Path(folder.name, "code")
        self._code.mkdir()
        arguments = {"home": str(home or Path(folder.name, "home")), "workers": workers, "code": str(self._code)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cnntune.cli.stack.private", json.dumps(arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # An interrupt in a notebook or a terminal is for the user's code, not for the stack.
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop, self._process, folder)
        addresses = self._next_message()
        self.url = addresses["url"]
        self.link = addresses["link"]

    def register(self, code: list[Path]) -> None:
        """Lets specs name these Python files. The stack is the user's own, so it may run any file of theirs."""
        for file in code:
            (self._code / file.name).unlink(missing_ok=True)
            (self._code / file.name).symlink_to(file)

    def raise_if_failed(self) -> None:
        """Raises SetupError with the stack's last message, if its process has ended."""
        if self._process.poll() is not None:
            self._next_message()

    def _next_message(self) -> dict[str, str]:
        assert self._process.stdout is not None
        message: dict[str, str] = json.loads(self._process.stdout.readline() or '{"error": "The local stack ended."}')
        if "error" in message:
            self.stop()
            raise SetupError(message["error"])
        return message


def _stop(process: "subprocess.Popen[bytes]", folder: "tempfile.TemporaryDirectory[str]") -> None:
    # Closing the pipe would not do as the signal, since a fork of the user's process may hold it open.
    with suppress(subprocess.TimeoutExpired, BrokenPipeError):
        process.communicate(b"\n", timeout=_STOP_SECONDS)
    process.kill()
    process.wait()
    folder.cleanup()

"""A private stack in a child process, so that the SDK itself imports no server."""

import json
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from cnntune.spec.errors import SetupError


class PrivateStack:
    def __init__(self, home: Path | None, workers: int | None) -> None:
        folder = tempfile.TemporaryDirectory(prefix="cnntune-", ignore_cleanup_errors=True)
        self._code = Path(folder.name, "code")
        self._code.mkdir()
        order = {"home": str(home or Path(folder.name, "home")), "workers": workers, "code": str(self._code)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cnntune.cli.stack.private", json.dumps(order)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # An interrupt in a notebook or a terminal is for the user's code, not for the stack.
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop, self._process, folder)
        addresses = self._next_message()
        self.url, self.link = addresses["url"], addresses["link"]

    def register(self, code: list[Path]) -> None:
        """The stack is the user's own, so their files are as trusted as they are."""
        for file in code:
            (self._code / file.name).unlink(missing_ok=True)
            (self._code / file.name).symlink_to(file)

    def raise_if_failed(self) -> None:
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
    # A line, since a fork of the user's process may hold the pipe open.
    with suppress(subprocess.TimeoutExpired, BrokenPipeError):
        process.communicate(b"\n", timeout=30)
    process.kill()
    process.wait()
    folder.cleanup()

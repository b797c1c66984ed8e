"""The processes of a local stack: a private Redis and the workers. One that dies is started again."""

import json
import logging
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO

from cnntune.runtime import children
from cnntune.runtime.hardware import Share

Process = subprocess.Popen[bytes]

_CANNOT_WORK = 2
"""The exit status of a worker that another start would not help. It prints the reason on standard output."""
_LONGEST_SOCKET_FOLDER = 60
"""A Unix socket's whole path may have only about 100 characters, so a longer TMPDIR is not used."""
_POLL_SECONDS = 0.5
_STOP_SECONDS = 15
"""How long a process gets to end by itself before it is killed."""
# Redis does not watch its standard input, so a shell does that for it, and deletes its folder ($0) too.
_TIED_TO_PARENT = (
    'exec 3<&0; "$@" & server=$!; (read _ <&3; rm -rf "$0"; kill $server) & wait $server; kill $! 2>/dev/null'
)

log = logging.getLogger(__name__)


class PrivateRedis:
    """A Redis that listens only on a Unix socket, in a folder that only this account can open."""

    def __init__(self, program: str) -> None:
        self._program = program
        parent = None
        if len(tempfile.gettempdir()) > _LONGEST_SOCKET_FOLDER:
            parent = "/tmp"
        self._folder = Path(tempfile.mkdtemp(prefix="cnntune-", dir=parent))
        self.url = f"unix://{self._folder / 'redis.sock'}"

    @classmethod
    def if_installed(cls) -> "PrivateRedis | None":
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if program is None:
            return None
        return cls(program)

    def start(self, output: IO[bytes] | None) -> Process:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        options = {"port": "0", "unixsocket": str(self._folder / "redis.sock"), "unixsocketperm": "700", "save": ""}
        options |= {"dir": str(self._folder), "logfile": "redis.log"}
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        command = ["/bin/sh", "-c", _TIED_TO_PARENT, str(self._folder), self._program, *arguments]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=output, start_new_session=True
        )

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def start_worker(
    share: Share, environment: dict[str, str], output: IO[bytes] | None, fork_server: socket.socket | None
) -> Process:
    inherited = [fork_server.fileno()] if fork_server else []
    return children.start_module(
        "cnntune.worker",
        json.dumps(asdict(share)),
        *map(str, inherited),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=output,
        pass_fds=inherited,
        start_new_session=True,
    )


class Keeper:
    """Starts processes, and starts each again when it dies, until one says that it cannot work at all."""

    def __init__(self, starters: Sequence[Callable[[], Process]]) -> None:
        self.failure: str | None = None
        """Why a worker cannot work at all."""
        self._processes = {start: start() for start in starters}
        self._unread: dict[Process, bytes] = {}
        self._warnings: set[str] = set()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="keeper", daemon=True)
        self._thread.start()

    def add(self, starters: Sequence[Callable[[], Process]]) -> None:
        self._processes.update({start: start() for start in starters})

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        for process in self._processes.values():
            self._pass_on_warnings(process)
            if process.stdin:
                process.stdin.close()
        for process in self._processes.values():
            _reap(process)

    def _keep(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS) and self.failure is None:
            for start, process in list(self._processes.items()):
                self._pass_on_warnings(process)
                if process.poll() == _CANNOT_WORK and process.stdout:
                    output = self._unread.get(process, b"") + process.stdout.read()
                    self.failure = output.decode(errors="replace").strip()
                elif process.returncode is not None:
                    log.warning("Process %d ended with status %d, and is replaced.", process.pid, process.returncode)
                    _reap(process)
                    self._processes[start] = start()

    def _pass_on_warnings(self, process: Process) -> None:
        """Prints a process's warnings on standard error: each once, however many workers give it."""
        if process.stdout and select.select([process.stdout], [], [], 0)[0]:
            output = self._unread.get(process, b"") + os.read(process.stdout.fileno(), 1 << 16)
            while output.startswith(b"warning: ") and b"\n" in output:
                line, _, output = output.partition(b"\n")
                warning = line.decode(errors="replace")
                if warning not in self._warnings:
                    self._warnings.add(warning)
                    print(warning, file=sys.stderr)
            self._unread[process] = output


def _reap(process: Process) -> None:
    children.stop(process, patience=_STOP_SECONDS)
    if process.stdout:
        process.stdout.close()

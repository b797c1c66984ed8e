"""Starts the fork server, and stands for a trainer that it forked. It imports little, so that loading starts early."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from typing import IO

from cnntune.runtime.children import start_module
from cnntune.runtime.hardware import Share, confine
from cnntune.worker.supervisor.channel import Channel

TRAINER_VARIABLES = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
_STANDARD_ERROR = 2


class ForkServer:
    """The fork server's process, which starts to load at once. It may start before the stack's settings are known."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.requests, servers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        """The socket on which workers ask for trainers."""
        _, without_gpu = confine(Share(1))
        with servers_end:
            # If it cannot load, each trainer tries on its own, and reports the cause.
            self._process = start_module(
                "cnntune.worker.supervisor.fork_server",
                str(servers_end.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[servers_end.fileno()],
                env={**environment, **without_gpu, **TRAINER_VARIABLES},
                start_new_session=True,
            )

    def configure(self, environment: Mapping[str, str], log: IO[bytes] | None) -> None:
        """Gives it the trainers' settings and its log, which is otherwise standard error. This precedes any request."""
        settings = {name: value for name, value in environment.items() if name.startswith("CNNTUNE_")}
        with suppress(OSError):
            socket.send_fds(self.requests, [json.dumps(settings).encode()], [log.fileno() if log else _STANDARD_ERROR])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.requests.close()


@contextmanager
def fork_server(environment: Mapping[str, str]) -> Iterator[ForkServer | None]:
    """Runs a fork server for the length of the block, on Linux. Elsewhere, system libraries break in a fork."""
    if sys.platform != "linux":
        yield None
        return
    with closing(ForkServer(environment)) as server:
        yield server


class ForkedProcess:
    """A trainer that the fork server makes, with as much of `Popen` as a supervisor needs.

    Creating one raises OSError if the server is gone.
    """

    def __init__(self, requests: socket.socket, share: Share, channel: int, output: int) -> None:
        self.pid: int | None = None
        """None while the server is still loading."""
        self.returncode: int | None = None
        ours, theirs = socket.socketpair()
        self._status = Channel(ours)
        try:
            with theirs:
                socket.send_fds(requests, [json.dumps(asdict(share)).encode()], [channel, output, theirs.fileno()])
        except OSError:
            self._status.close()
            raise

    def poll(self) -> int | None:
        return self._listen(0)

    def wait(self, timeout: float | None = None) -> int | None:
        return self._listen(timeout)

    def send_signal(self, number: int) -> None:
        if self.poll() is None and self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        if self.pid is None:
            # Should it still be forked, it finds its channel closed, and leaves.
            self._end(-signal.SIGKILL)

    def _listen(self, timeout: float | None) -> int | None:
        try:
            while self.returncode is None and (message := self._status.receive(timeout)):
                self.pid = message.get("pid", self.pid)
                if "returncode" in message:
                    self._end(message["returncode"])
        except EOFError:
            # Without the server, nobody could tell of this trainer's death.
            if self.pid:
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
            self._end(-signal.SIGKILL)
        return self.returncode

    def _end(self, returncode: int) -> None:
        self.returncode = returncode
        self._status.close()

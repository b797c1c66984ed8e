"""The supervisor's handle on its trainer process. It imports little, so that TensorFlow starts loading early."""

import fcntl
import json
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict

from cnntune.runtime.children import start_module
from cnntune.runtime.hardware import Share, confine, memory_kills
from cnntune.worker.supervisor.channel import Channel, Message, take_output
from cnntune.worker.supervisor.forking import TRAINER_VARIABLES, ForkedProcess

_RECEIVE_SECONDS = 0.25
"""The longest wait for a message, and so how soon a supervisor acts on a stop or a hang."""
_EXIT_SECONDS = 5
"""How long a trainer that has closed its channel is given to exit, so that its status can be read."""


class TrainerProcess:
    """Starts a trainer, forked if it can be, and holds its channel and the file that takes its output."""

    def __init__(self, share: Share, environment: Mapping[str, str], fork_server: socket.socket | None = None) -> None:
        self.fork_server = fork_server
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - it lives as long as the process
        # `TemporaryFile` ignores the "a". Without it, a write after the file is emptied leaves a gap of zero bytes.
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        self._memory_kills = memory_kills()
        with theirs:
            self._process = self._start(share, environment, theirs.fileno())
        self.channel = Channel(ours)

    def _start(
        self, share: Share, environment: Mapping[str, str], channel: int
    ) -> "subprocess.Popen[bytes] | ForkedProcess":
        if self.fork_server and share.gpu is None:
            with suppress(OSError):
                return ForkedProcess(self.fork_server, share, channel, self._output.fileno())
        share, own_gpu = confine(share)
        return start_module(
            "cnntune.worker.supervisor.trainer_main",
            json.dumps({"channel": channel, **asdict(share)}),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=[channel],
            env={**environment, **own_gpu, **TRAINER_VARIABLES},
        )

    @property
    def pid(self) -> int | None:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def receive(self) -> Message | None:
        """The trainer's next message, or None after a short wait.

        Raises EOFError once the trainer is dead, even if a child of its own holds the channel open.
        """
        alive = self.alive
        message = self.channel.receive(timeout=_RECEIVE_SECONDS)
        if message is None and not alive:
            raise EOFError
        return message

    def private_bytes(self) -> int:
        """The trainer's resident memory without the mapped data set, which the kernel can drop at any time."""
        import psutil

        with suppress(psutil.Error):
            if self.alive and self.pid:
                memory = psutil.Process(self.pid).memory_info()
                return int(memory.rss - getattr(memory, "shared", 0))
        return 0

    def cause_of_death(self) -> tuple[str, bool]:
        """Why the trainer has died, in words, and whether it was for lack of memory."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        status = self._process.returncode or 0
        if status == -signal.SIGKILL and memory_kills() > self._memory_kills:
            return "The kernel killed the trainer for using too much memory.", True
        if status >= 0:
            return f"The trainer exited with status {status}.", False
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        # Native code seldom survives an allocation that such a limit refuses.
        if name in ("SIGSEGV", "SIGABRT") and resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            return f"The trainer was killed by {name} under a memory limit (ulimit -v).", True
        return f"The trainer was killed by {name}.", False

    def show_stacks(self) -> None:
        """Ends the process with every thread's traceback in its output."""
        with suppress(subprocess.TimeoutExpired):
            # The main thread's goes first and alone: reading a thread that is running can crash the full listing.
            self._process.send_signal(signal.SIGUSR1)
            time.sleep(0.1)
            self._process.send_signal(signal.SIGABRT)
            self._process.wait(2)

    def kill(self) -> str:
        """Ends the trainer, and returns its last output."""
        self._process.kill()
        self._process.wait()
        self.channel.close()
        with self._output:
            return take_output(self._output.fileno())

"""Loads TensorFlow once, and forks every CPU trainer of a local stack from that.

The first packet holds the stack's settings, with the descriptor of its log. Each later one is a request: a share, with
the descriptors of the trainer's channel, its output, and a status line. On that line go the trainer's process id and,
later, its exit status. The server ends when nobody can ask it any more.
"""

# ruff: noqa: E402
import gc

# Imports make no garbage, and looking for it takes a third of their time.
gc.disable()

import json
import os
import select
import signal
import socket
import sys
from pathlib import Path

from cnntune.runtime.hardware import Share
from cnntune.runtime.settings import Settings
from cnntune.worker.supervisor import trainer_main
from cnntune.worker.supervisor.channel import Channel

_MOST_SETTINGS_BYTES = 1 << 18


def main() -> None:
    # A service manager signals every process, and trainers need their server while they stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    requests = socket.socket(fileno=int(sys.argv[1]))
    trainer_main.trainer_class(Settings.load())
    # A collection in a trainer would touch, and so copy, every object that it shares with the others.
    gc.freeze()
    _take_settings(requests)
    if _has_threads():
        sys.exit("A library started threads as it was imported, so each trainer loads on its own.")
    # From here on, this is either a forked trainer, or the server at its end.
    if forked := _serve(requests):
        share, channel = forked
        trainer_main.serve(share, channel)


def _take_settings(requests: socket.socket) -> None:
    settings, descriptors, _, _ = socket.recv_fds(requests, _MOST_SETTINGS_BYTES, 1)
    if not settings:
        sys.exit()
    os.environ.update(json.loads(settings))
    _write_to(descriptors[0])


def _write_to(output: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    os.close(output)


def _has_threads() -> bool:
    """Whether other threads run. A forked child would inherit their locks, with no thread to release them."""
    # OpenBLAS ends its threads before any fork, so a throwaway fork keeps those out of the count.
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(Path("/proc/self/task").iterdir())) > 1


def _serve(requests: socket.socket) -> tuple[Share, Channel] | None:
    """Forks a trainer for each request. It returns in each child, with its share and channel.

    In the server itself, it returns None once nobody can ask any more.
    """
    statuses: dict[int, Channel] = {}
    # A child's exit writes to `wake`, so that one `select` waits for both requests and exits.
    ended, wake = socket.socketpair()
    wake.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake.fileno())
    while True:
        if ended in select.select([requests, ended], [], [])[0]:
            ended.recv(4096)
            _report_exits(statuses)
            continue
        share, descriptors, _, _ = socket.recv_fds(requests, 4096, 3)
        if not share:
            return None
        channel, output, status = descriptors
        if child := os.fork():
            os.close(channel)
            os.close(output)
            statuses[child] = Channel(socket.socket(fileno=status))
            statuses[child].send(pid=child)
            continue
        # In the child, which keeps nothing of the server's.
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in (requests, ended, wake, socket.socket(fileno=status)):
            inherited.close()
        for line in statuses.values():
            line.close()
        _write_to(output)
        return Share(**json.loads(share)), Channel(socket.socket(fileno=channel))


def _report_exits(statuses: dict[int, Channel]) -> None:
    for child in list(statuses):
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            statuses[child].send(returncode=os.waitstatus_to_exitcode(status))
            statuses.pop(child).close()


if __name__ == "__main__":
    main()

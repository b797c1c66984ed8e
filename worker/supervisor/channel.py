"""The line between a supervisor and its trainer: JSON messages on a socket pair.

To the trainer     {"job": ID, "search": ID}   do this job
                   {"leave": SECONDS}          end the job within this time
To the supervisor  {"ready": DEVICE}           the trainer has loaded
                   {"cannot": CAUSE}           the trainer cannot load
                   {"alive": true}             the job is making progress
                   {"done": FAILURE or null}   the job has ended
"""

import json
import os
import select
import socket
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

_LOG_TAIL_BYTES = 32_000


class Channel:
    """One end of a socket pair, which carries one JSON object in each line."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._received = b""

    def send(self, **message: Any) -> None:
        """Sends the keywords as one message. If the peer is gone, that is left for `receive` to notice."""
        with suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout: float | None) -> Message | None:
        """The next message, or None after the timeout. Raises EOFError when the peer is gone."""
        while b"\n" not in self._received:
            if not select.select([self._socket], [], [], timeout)[0]:
                return None
            try:
                chunk = self._socket.recv(65536)
            except OSError:
                chunk = b""
            if not chunk:
                raise EOFError
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def close(self) -> None:
        self._socket.close()


def take_output(descriptor: int) -> str:
    """The end of what the trainer has printed since the last call. Its output goes to a file, never to a terminal."""
    size = os.fstat(descriptor).st_size
    text = os.pread(descriptor, _LOG_TAIL_BYTES, max(size - _LOG_TAIL_BYTES, 0)).decode(errors="replace")
    os.ftruncate(descriptor, 0)
    return text

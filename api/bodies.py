"""A request's body as a file."""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from cnntune.api.service import Service
from cnntune.runtime.store import scratch
from cnntune.spec.errors import InputError

FILE_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}
"""Tells /docs that a route's body is a file."""
_WRITE_BYTES = 4 << 20
"""The body is gathered into writes of this size, since each write is handed to another thread."""


class ReceivedFile(NamedTuple):
    """A request's body on the disk, with its hash."""

    path: Path
    sha256: str


@asynccontextmanager
async def received(
    service: Service, request: Request, check_size: Callable[[int], None], wanted: str, suffix: str = ""
) -> AsyncIterator[ReceivedFile]:
    """Streams the body into a scratch file, which is deleted after the block.

    `check_size` raises if a number of bytes is too many. `wanted` describes the body, for the error if it is empty.
    """
    declared = request.headers.get("content-length", "0")
    if declared.isdecimal():
        check_size(int(declared))
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("Send the file itself as the body, not a form: `curl --data-binary @FILE`, not `-F`.", "body")
    digest = hashlib.sha256()
    size = 0
    pending = bytearray()
    with scratch(service.store, suffix) as path:
        with path.open("wb") as file:
            async for chunk in request.stream():
                size += len(chunk)
                check_size(size)
                pending += chunk
                # Starlette ends the stream with an empty chunk.
                if len(pending) >= _WRITE_BYTES or not chunk:
                    await run_in_threadpool(_write, file, digest, pending)
        if not size:
            raise InputError(f"The body is empty. Send {wanted}.", "body")
        yield ReceivedFile(path, digest.hexdigest())


def received_upload(service: Service, request: Request, wanted: str) -> AbstractAsyncContextManager[ReceivedFile]:
    """The body as a file, within the limit on a data set's upload."""
    check_size = partial(service.settings.limits.check, "upload_bytes", subject="This upload")
    return received(service, request, check_size, wanted)


def _write(file: IO[bytes], digest: "hashlib._Hash", pending: bytearray) -> None:
    digest.update(pending)
    file.write(pending)
    pending.clear()

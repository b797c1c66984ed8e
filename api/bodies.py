"""A request's body as a file."""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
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
_WRITE_BYTES = 4 << 20


class ReceivedFile(NamedTuple):
    path: Path
    sha256: str


@asynccontextmanager
async def received(
    service: Service, request: Request, check_size: Callable[[int], None], wanted: str, suffix: str = ""
) -> AsyncIterator[ReceivedFile]:
    """Streams the body into a scratch file, which goes with the block. `wanted` says what it should be."""
    declared = request.headers.get("content-length", "0")
    check_size(int(declared) if declared.isdecimal() else 0)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("Send the file itself as the body, not a form: `curl --data-binary @FILE`, not `-F`.", "body")
    digest, size, pending = hashlib.sha256(), 0, bytearray()
    with scratch(service.store, suffix) as path:
        with path.open("wb") as file:
            async for chunk in request.stream():
                check_size(size := size + len(chunk))
                pending += chunk
                if len(pending) >= _WRITE_BYTES or not chunk:
                    await run_in_threadpool(_write, file, digest, pending)
        if not size:
            raise InputError(f"The body is empty. Send {wanted}.", "body")
        yield ReceivedFile(path, digest.hexdigest())


def _write(file: IO[bytes], digest: "hashlib._Hash", pending: bytearray) -> None:
    digest.update(pending)
    file.write(pending)
    pending.clear()

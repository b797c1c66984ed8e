"""Tries again while the database or the store has a short outage."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from cnntune.spec.errors import UnavailableError

Result = TypeVar("Result")

_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.3
_TRANSIENT_ERRNOS = (errno.EBUSY, errno.EIO, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO))
"""How S3's 5xx answers and a network folder's brief faults show up in an OSError."""


def patiently(action: Callable[[], Result]) -> Result:
    """Calls `action`, and again for up to a minute while it fails with an outage. It must be safe to repeat."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return action()
        except (UnavailableError, OSError) as error:
            if time.monotonic() > deadline or not _is_transient(error):
                raise
            time.sleep(_RETRY_SECONDS)


def _is_transient(error: UnavailableError | OSError) -> bool:
    if isinstance(error, UnavailableError | ConnectionError | TimeoutError):
        return True
    return error.errno in _TRANSIENT_ERRNOS

"""Riding out a database or a store that is briefly away."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from cnntune.spec.errors import UnavailableError

Result = TypeVar("Result")

_PATIENCE_SECONDS = 60
_PASSING = (errno.EBUSY, errno.EIO, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO))
"""What S3's 5xx answers and a network folder's hiccups become."""


def patiently(action: Callable[[], Result]) -> Result:
    """For actions that are safe to repeat."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return action()
        except (UnavailableError, OSError) as error:
            if time.monotonic() > deadline or not _may_pass(error):
                raise
            time.sleep(0.3)


def _may_pass(error: UnavailableError | OSError) -> bool:
    return isinstance(error, UnavailableError | ConnectionError | TimeoutError) or error.errno in _PASSING

"""Riding out a database that is briefly away."""

import time
from collections.abc import Callable
from typing import TypeVar

from cnntune.spec.errors import UnavailableError

Result = TypeVar("Result")

_PATIENCE_SECONDS = 60


def patiently(action: Callable[[], Result]) -> Result:
    """For actions that are safe to repeat."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return action()
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)

"""Stands in for an attribute for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(holder: Any, name: str, value: Any) -> Iterator[None]:
    """For an instance, a class or a module. It goes past Keras' tracking of attributes."""
    kind = type if isinstance(holder, type) else object
    own = {name: vars(holder)[name]} if name in vars(holder) else {}
    kind.__setattr__(holder, name, value)
    try:
        yield
    finally:
        if own:
            kind.__setattr__(holder, name, own[name])
        else:
            kind.__delattr__(holder, name)

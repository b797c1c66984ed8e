"""Replaces an attribute for the length of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(holder: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute of an instance, a class or a module, and restores it afterwards.

    It bypasses the holder's own `__setattr__`, in which Keras would track the value as a part of the layer. Patches of
    a library's classes and modules belong in `patches.py`.
    """
    base = type if isinstance(holder, type) else object
    had_own_value = name in vars(holder)
    original = vars(holder).get(name)
    base.__setattr__(holder, name, value)
    try:
        yield
    finally:
        if had_own_value:
            base.__setattr__(holder, name, original)
        else:
            base.__delattr__(holder, name)

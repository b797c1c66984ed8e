"""Finds the weights for `cnntune.backbone`, which a user's own code calls with no workspace at hand."""

from collections.abc import Callable
from pathlib import Path

from cnntune.runtime.settings import Settings
from cnntune.runtime.weights import check_unchanged, fetch

_finders: list[Callable[[str], Path]] = [lambda name: fetch(name, Settings.load().weights)]


def use(finder: Callable[[str], Path]) -> None:
    """Replaces the plain download. A trainer calls this, so that user code gets its worker's weights."""
    _finders[:] = [finder]


def find(name: str) -> Path:
    """The file of a backbone's weights."""
    file = _finders[0](name)
    # The API checks the backbones that a spec names, but cannot see those that code asks for.
    check_unchanged(name, file, Settings.load().weights)
    return file

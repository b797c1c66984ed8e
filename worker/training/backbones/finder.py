"""Where a user's own code finds pretrained weights: in a trainer, wherever its worker does."""

from collections.abc import Callable
from pathlib import Path

from cnntune.runtime.settings import Settings
from cnntune.runtime.weights import check_unchanged, fetch

_finders: list[Callable[[str], Path]] = [lambda name: fetch(name, Settings.load().weights)]


def use(finder: Callable[[str], Path]) -> None:
    _finders[:] = [finder]


def find(name: str) -> Path:
    # The API checks only the names in a spec.
    check_unchanged(name, file := _finders[0](name), Settings.load().weights)
    return file

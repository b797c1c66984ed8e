"""Checkpoints and best weights in the store: `.npz` files with a format version."""

import zipfile

import numpy as np

from cnntune.runtime.store import Store, scratch
from cnntune.spec.errors import SetupError
from cnntune.worker.contract import Arrays

FORMAT_VERSION = 1
_VERSION_KEY = "cnntune_format"


class UnreadableCheckpointError(Exception):
    """It is missing, torn or damaged."""


def save(store: Store, key: str, arrays: Arrays) -> None:
    with scratch(store, ".npz") as path:
        np.savez(path, allow_pickle=False, **{_VERSION_KEY: np.array(FORMAT_VERSION), **arrays})
        store.put(key, path)


def load(store: Store, key: str) -> Arrays:
    try:
        with store.open(key) as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        version = int(arrays.pop(_VERSION_KEY))
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, KeyError) as error:
        raise UnreadableCheckpointError(f"{key} cannot be read ({error}).") from error
    if version > FORMAT_VERSION:
        raise SetupError(f"{key} was written by a newer cnntune (format {version}). Upgrade this worker.")
    return arrays

"""Checkpoints and best weights in the store: `.npz` files with a format version."""

import io

import numpy as np

from cnntune.models.attempts import Claim
from cnntune.runtime.store import Store, chunks, scratch, search_folder
from cnntune.spec.errors import SetupError
from cnntune.worker.contract import Arrays
from cnntune.worker.jobs.patience import patiently

FORMAT_VERSION = 1
_VERSION_KEY = "cnntune_format"


class UnreadableCheckpointError(Exception):
    """A checkpoint or a file of weights is missing, cut short or damaged."""


def key_of(claim: Claim, epoch: int, part: str) -> str:
    """The file's key in the store. `part` is "state" for a checkpoint, or "weights" for the best epoch's weights."""
    return f"{search_folder(claim.search_id)}/trial{claim.number}-attempt{claim.attempt}-epoch{epoch}-{part}.npz"


def save(store: Store, key: str, arrays: Arrays) -> None:
    with scratch(store, ".npz") as path:
        # The version goes last: a zip file with a damaged index can still open, without its later entries.
        np.savez(path, allow_pickle=False, **{**arrays, _VERSION_KEY: np.array(FORMAT_VERSION)})
        patiently(lambda: store.put(key, path))


def load(store: Store, key: str) -> Arrays:
    # Fetched whole first: an outage of the store must not be mistaken for a damaged file.
    try:
        content = patiently(lambda: b"".join(chunks(store, key)))
    except FileNotFoundError as error:
        raise UnreadableCheckpointError(f"{key} is missing.") from error
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            arrays = dict(stored)
        version = int(arrays.pop(_VERSION_KEY))
    except MemoryError:
        raise
    except Exception as error:
        raise UnreadableCheckpointError(f"{key} cannot be read ({error}).") from error
    if version > FORMAT_VERSION:
        raise SetupError(f"{key} was written by a newer cnntune (format {version}). Upgrade this worker.")
    return arrays

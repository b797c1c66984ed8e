"""Fetches the built-in data sets from where Keras gets them, into Keras' own cache."""

import hashlib
import os
import uuid
from pathlib import Path
from typing import NamedTuple

import httpx
from filelock import FileLock

from cnntune.dataset.files.streams import raise_machine_fault
from cnntune.spec.errors import InputError

ORIGIN = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
SYSTEM_COPIES = Path("/usr/share/datasets")


class Download(NamedTuple):
    """One file of a built-in data set."""

    name: str
    sha256: str
    cached_as: str
    """Its path in Keras' cache."""


def _fashion(name: str, sha256: str) -> Download:
    return Download(name, sha256, f"fashion-mnist/{name}")


DOWNLOADS = {
    "mnist": [Download("mnist.npz", "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1", "mnist.npz")],
    "fashion_mnist": [
        _fashion("train-images-idx3-ubyte.gz", "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"),
        _fashion("train-labels-idx1-ubyte.gz", "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"),
        _fashion("t10k-images-idx3-ubyte.gz", "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"),
        _fashion("t10k-labels-idx1-ubyte.gz", "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
    ],
    "cifar10": [
        Download(
            "cifar-10-python.tar.gz",
            "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
            "cifar-10-batches-py-target_archive",
        )
    ],
}


def fetch(dataset: str) -> list[Path]:
    """The paths of the data set's files. Those that are not on this machine are downloaded."""
    cache = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser() / "datasets"
    return [_checked(file, cache, dataset) for file in DOWNLOADS[dataset]]


def _checked(file: Download, cache: Path, dataset: str) -> Path:
    """The path of a usable copy. A file where the download belongs is fetched again if its checksum is wrong."""
    target = cache / file.cached_as
    copy = _local_copy(file, cache)
    if copy and (copy != target or _sha256(copy) == file.sha256):
        return copy
    try:
        return _download(file, cache, dataset)
    except InputError:
        if copy is None:
            raise
        # Offline, a copy that the user made may still be sound. Reading it will tell.
        return copy


def _local_copy(file: Download, cache: Path) -> Path | None:
    """A copy need not have the download's checksum: Debian's, for one, are compressed anew."""
    paths = (cache / file.cached_as, cache / file.name, SYSTEM_COPIES / file.cached_as)
    return next((path for path in paths if path.is_file()), None)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(file: Download, cache: Path, dataset: str) -> Path:
    url = ORIGIN + file.name
    target = cache / file.cached_as
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    mend = f"Connect to the internet, or copy {url} to {cache / file.name}, or use builtin:digits."
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        timeout = httpx.Timeout(60, connect=10)
        with FileLock(target.with_name(f".{target.name}.lock")):
            # Another process may have fetched it while this one waited for the lock.
            if target.is_file() and _sha256(target) == file.sha256:
                return target
            with httpx.stream("GET", url, follow_redirects=True, timeout=timeout) as answer, partial.open("wb") as copy:
                copy.writelines(answer.raise_for_status().iter_raw())
            if _sha256(partial) != file.sha256:
                raise InputError(f"The download of builtin:{dataset} has the wrong checksum. {mend}")
            return partial.replace(target)
    except (httpx.HTTPError, OSError) as error:
        raise_machine_fault(error)
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"builtin:{dataset} cannot be downloaded ({cause}). {mend}") from error
    finally:
        if partial.exists():
            partial.unlink()

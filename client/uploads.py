"""A user's data as one stream of bytes, the same whenever the data is the same."""

import hashlib
import os
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnntune.spec.errors import InputError
from cnntune.spec.wire.bundles import bundled_with, is_manifest, stands_alone

_CHUNK_BYTES = 1 << 20
# Often kept beside the data and often changed: they would make the same data look new.
_NOT_DATA = (".yaml", ".yml", ".py", ".pyc", ".ipynb", ".keras", ".h5", ".html", ".log", ".out", ".err")
_RESULTS = ("search.json", "trials.csv")


@dataclass(frozen=True)
class Upload:
    files: dict[str, Path]
    as_archive: bool
    manifest: str | None = None

    @classmethod
    def of(cls, path: Path) -> "Upload":
        if not path.exists():
            raise InputError(f"{path} does not exist.", "dataset")
        if path.is_file() and stands_alone(path.name):
            return cls({path.name: path}, as_archive=False)
        folder, belongs = (path, lambda _: True) if path.is_dir() else (path.parent, bundled_with(path.name))
        by_manifest = path.is_file() and is_manifest(path.name)
        found = filter(_named_by(path) if by_manifest else None, _walk(folder, belongs, frozenset()))
        files = {file.relative_to(folder).as_posix(): file for file in found}
        if not files:
            raise InputError(f"{path} holds no files.", "dataset")
        return cls(files, as_archive=True, manifest=path.name if by_manifest else None)

    def chunks(self) -> Iterator[bytes]:
        pending = bytearray()
        for piece in self._pieces():
            pending += piece
            if len(pending) >= _CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
        yield bytes(pending)

    def fingerprint(self) -> tuple[str, int]:
        """The stream's hash, as a data set's source, and its length."""
        digest, size = hashlib.sha256(), 0
        for piece in self._pieces():
            digest.update(piece)
            size += len(piece)
        return f"sha256:{digest.hexdigest()}", size

    def _pieces(self) -> Iterator[bytes]:
        for name, path in self.files.items():
            # One forbidden file goes as an empty one, which the import then names as skipped.
            readable = os.access(path, os.R_OK) or not self.as_archive
            try:
                with (path if readable else Path(os.devnull)).open("rb") as file:
                    entry = tarfile.TarInfo(name)
                    entry.size = os.fstat(file.fileno()).st_size
                    yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8") if self.as_archive else b""
                    yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
            except OSError as error:
                raise InputError(f"{path} cannot be read: {error.strerror}.", "dataset") from None
            yield bytes(-entry.size % tarfile.BLOCKSIZE * self.as_archive)
        yield bytes(2 * tarfile.BLOCKSIZE * self.as_archive)


def _named_by(manifest: Path) -> Callable[[Path], bool]:
    """Keeps the rest of a manifest's folder at home. It errs towards sending: the server does the real reading."""

    def words(text: bytes) -> set[bytes]:
        return {word.lstrip(b"0") for word in re.findall(rb"[a-z0-9]+", text.replace(b"\0", b"").lower())}

    known, folder = words(manifest.read_bytes()), manifest.parent.resolve()

    def is_named(file: Path) -> bool:
        mentioned = not file.stem.isascii() or words(file.stem.encode()) <= known
        return file == manifest or (mentioned and file.resolve().is_relative_to(folder))

    return is_named


def _is_own_output(entry: os.DirEntry[str]) -> bool:
    """As in `cnntune run . > notes.txt`."""
    with suppress(OSError):
        return any(os.path.samestat(entry.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _walk(folder: Path, belongs: Callable[[str], bool], above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.", "dataset") from None
    names = {entry.name for entry in entries}
    if above and names & {"cnntune.db", "pyvenv.cfg"}:
        return
    left_out = _RESULTS if names.issuperset(_RESULTS) else ()
    for entry in entries:
        if entry.name.startswith(".") or entry.name in left_out:
            continue
        if entry.is_dir() and belongs(f"{entry.name}/"):
            yield from _walk(Path(entry), belongs, above | {real})
        elif entry.is_file() and belongs(entry.name) and not (entry.name.endswith(_NOT_DATA) or _is_own_output(entry)):
            yield Path(entry)


def save_arrays(data: Any, folder: Path) -> None:
    """`(x, y)`, Keras' `((x_train, y_train), (x_test, y_test))`, or arrays by the names that an .npz would use."""
    import numpy as np

    for name, values in _named_arrays(data).items():
        try:
            array = np.asarray(values)
        except ValueError:
            mend = "Give them one shape, or save sequences of differing lengths as one .npy file each."
            raise InputError(f"The samples of {name} differ in shape. {mend}", "data") from None
        if array.dtype == object:
            array = np.array(array.tolist())
        if array.dtype == object or not name.isidentifier():
            raise InputError(f"{name} should be a plain array of numbers or of text, under a name such as x.", "data")
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def _named_arrays(data: Any) -> Mapping[str, Any]:
    if isinstance(data, Mapping):
        return data
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError("Give a path, or a pair of arrays (x, y).", "data")
    if all(isinstance(part, tuple) and len(part) == 2 for part in data):
        return {"x_train": data[0][0], "y_train": data[0][1], "x_test": data[1][0], "y_test": data[1][1]}
    return {"x": data[0], "y": data[1]}

"""A user's data as one stream of bytes, the same whenever the data is the same."""

import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cnntune.spec.errors import InputError
from cnntune.spec.text.decoding import EXAMINED_BYTES, EncodingError, encoding_of
from cnntune.spec.wire.bundles import bundled_with, is_manifest, stands_alone

_CHUNK_BYTES = 1 << 20
_ESCAPED_WORD = re.compile(r"(?:[^\W_]|\\u[0-9a-fA-F]{4})+")
# Often kept beside the data and often changed: they would make the same data look new.
_NOT_DATA = (".yaml", ".yml", ".py", ".pyc", ".ipynb", ".keras", ".html", ".log", ".out", ".err")
_RESULTS = ("search.json", "trials.csv")
"""A folder with both of these holds a search's results. They are not sent, and nor are `_MORE_RESULTS` there."""
_MORE_RESULTS = (
    "samples.csv",
    "mistakes.csv",
    "suspects.csv",
    "corrections.csv",
    "handover.npz",
    "best.onnx",
    "best.tflite",
)
_NOT_DATA_FOLDER_MARKS = {"cnntune.db", "pyvenv.cfg"}
"""A folder with one of these is a cnntune home or a virtual environment."""


@dataclass(frozen=True)
class Upload:
    """The files to send for a data set. They go as a tar, unless the data set is one file that stands alone."""

    folder: Path
    files: list[str]
    """Their paths from the folder, which are their names in the tar. A `Path` for each would be slow and large."""
    as_archive: bool
    manifest: str | None = None

    @classmethod
    def of(cls, path: Path, encoding: str | None = None) -> "Upload":
        """Collects a folder's files, or a file with those that it needs. `encoding` is that of a manifest."""
        if not path.exists():
            raise InputError(f"{path} does not exist.", "dataset")
        if path.is_file() and stands_alone(path.name):
            return cls(path.parent, [path.name], as_archive=False)
        if path.is_dir():
            folder = path
            files = list(_walk(folder, lambda name: True, frozenset()))
        else:
            folder = path.parent
            files = list(_walk(folder, bundled_with(path.name), frozenset()))
        manifest = None
        if path.is_file() and is_manifest(path.name):
            manifest = path.name
            named = _named_by(path, [folder / name for name in files], encoding)
            files = [file.relative_to(folder).as_posix() for file in named]
        if not files:
            raise InputError(f"{path} holds no files.", "dataset")
        return cls(folder, files, as_archive=True, manifest=manifest)

    def chunks(self) -> Iterator[bytes]:
        """The stream, in pieces that are large enough to send efficiently."""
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
        for name in self.files:
            path = os.path.join(self.folder, name)  # noqa: PTH118
            # In a tar, a file that may not be read goes as an empty one, which the import then names as skipped.
            is_forbidden = self.as_archive and not os.access(path, os.R_OK)
            source = os.devnull if is_forbidden else path
            try:
                with open(source, "rb", buffering=0) as file:  # noqa: PTH123
                    entry = tarfile.TarInfo(name)
                    entry.size = os.fstat(file.fileno()).st_size
                    if self.as_archive:
                        yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
                    chunk_bytes = min(entry.size + 1, _CHUNK_BYTES)
                    yield from iter(partial(file.read, chunk_bytes), b"")
            except OSError as error:
                raise InputError(f"{path} cannot be read: {error.strerror}.", "dataset") from None
            if self.as_archive:
                # A tar pads each file to a whole block, and ends with two empty blocks.
                yield bytes(-entry.size % tarfile.BLOCKSIZE)
        if self.as_archive:
            yield bytes(2 * tarfile.BLOCKSIZE)


def _named_by(manifest: Path, files: list[Path], encoding: str | None) -> list[Path]:
    """The manifest, and the files whose names' words it holds, so that the rest of its folder is not uploaded.

    This errs towards sending a file, because only the server reads the manifest properly.
    """
    folder = manifest.parent.resolve()

    def words_of(file: Path) -> set[str]:
        # A name that is not UTF-8 has no words to look for, so its file is always sent.
        if not file.stem.isprintable():
            return set()
        return _words(file.stem)

    known = _mentioned(manifest, encoding, {word for file in files if file != manifest for word in words_of(file)})
    return [f for f in files if f == manifest or (words_of(f) <= known and f.resolve().is_relative_to(folder))]


def _words(text: str) -> set[str]:
    """Without case or leading zeros."""
    return {word.lstrip("0") for word in set(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).casefold()))}


def _mentioned(manifest: Path, encoding: str | None, wanted: set[str]) -> set[str]:
    """The `wanted` words that the manifest holds. It can be a huge table of samples, so its own words are not kept."""
    if not wanted:
        return set()
    found: set[str] = set()
    for block in _text_blocks(manifest, encoding):
        found |= wanted & _words(" ".join([block, *_unescaped_words(block)]))
    return found


def _text_blocks(manifest: Path, encoding: str | None) -> Iterator[str]:
    """The manifest's text, in blocks of whole lines."""
    open_file = gzip.open if manifest.suffix == ".gz" else open
    lines_read = 0
    try:
        with open_file(manifest, "rb") as file:
            encoding = encoding or encoding_of(file.read(EXAMINED_BYTES))
        if encoding is None:
            raise EncodingError.at(str(manifest), None)
        block = io.StringIO()
        with open_file(manifest, "rt", encoding=encoding) as text:
            for line in text:
                lines_read += 1
                block.write(line)
                if block.tell() >= _CHUNK_BYTES:
                    yield block.getvalue()
                    block = io.StringIO()
        yield block.getvalue()
    except UnicodeError as error:
        raise EncodingError.in_lines(str(manifest), encoding, lines_read, error) from None
    except (OSError, EOFError) as error:
        raise InputError(f"{manifest} cannot be read: {error}.", "dataset") from None


def _unescaped_words(text: str) -> list[str]:
    """The words that JSON has written with escapes for their accents, as they are spelled in a file's name."""
    if "\\u" not in text:
        return []
    return [json.loads(f'"{word}"') for word in _ESCAPED_WORD.findall(text) if "\\" in word]


def _is_keras_model(entry: os.DirEntry[str]) -> bool:
    """An .h5 file can be a data set, or a model that was saved beside one."""
    if not entry.name.endswith(".h5"):
        return False
    with suppress(OSError), Path(entry).open("rb") as file:
        return entry.name.endswith(".weights.h5") or b"keras_version" in file.read(2**16)
    return False


def _is_own_output(entry: os.DirEntry[str]) -> bool:
    """Whether this process's output goes to the file, as in `cnntune run . > notes.txt`."""
    with suppress(OSError):
        # Not `entry.stat()`, which would keep its result for every file of a large folder.
        status = os.stat(entry)  # noqa: PTH116
        return any(os.path.samestat(status, os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _is_data(entry: os.DirEntry[str]) -> bool:
    return not (entry.name.endswith(_NOT_DATA) or _is_own_output(entry) or _is_keras_model(entry))


def _walk(folder: Path, belongs: Callable[[str], bool], above: frozenset[Path]) -> Iterator[str]:
    """The data files' paths from `folder`, in a fixed order. `above` has the folders on the way, to stop at a loop."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.", "dataset") from None
    names = {entry.name for entry in entries}
    if above and names & _NOT_DATA_FOLDER_MARKS:
        return
    left_out = set()
    if names.issuperset(_RESULTS):
        left_out = {*_RESULTS, *_MORE_RESULTS}
    for entry in entries:
        if entry.name.startswith(".") or entry.name in left_out:
            continue
        if entry.is_dir() and belongs(f"{entry.name}/"):
            yield from (f"{entry.name}/{name}" for name in _walk(Path(entry), belongs, above | {real}))
        elif entry.is_file() and belongs(entry.name) and _is_data(entry):
            yield entry.name

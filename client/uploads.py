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
from pathlib import Path

from cnntune.spec.errors import InputError
from cnntune.spec.text.decoding import EXAMINED_BYTES, EncodingError, encoding_of
from cnntune.spec.wire.bundles import bundled_with, is_manifest, stands_alone

_CHUNK_BYTES = 1 << 20
_ESCAPED_WORD = re.compile(r"(?:[^\W_]|\\u[0-9a-fA-F]{4})+")
# Often kept beside the data and often changed: they would make the same data look new.
_NOT_DATA = (".yaml", ".yml", ".py", ".pyc", ".ipynb", ".keras", ".html", ".log", ".out", ".err")
_RESULTS = ("search.json", "trials.csv")
_MORE_RESULTS = (
    "samples.csv",
    "mistakes.csv",
    "suspects.csv",
    "corrections.csv",
    "handover.npz",
    "best.onnx",
    "best.tflite",
)


@dataclass(frozen=True)
class Upload:
    files: dict[str, Path]
    as_archive: bool
    manifest: str | None = None

    @classmethod
    def of(cls, path: Path, encoding: str | None = None) -> "Upload":
        if not path.exists():
            raise InputError(f"{path} does not exist.", "dataset")
        if path.is_file() and stands_alone(path.name):
            return cls({path.name: path}, as_archive=False)
        folder, belongs = (path, lambda _: True) if path.is_dir() else (path.parent, bundled_with(path.name))
        by_manifest = path.is_file() and is_manifest(path.name)
        found = list(_walk(folder, belongs, frozenset()))
        found = _named_by(path, found, encoding) if by_manifest else found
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


def _named_by(manifest: Path, files: list[Path], encoding: str | None) -> list[Path]:
    """Keeps the rest of a manifest's folder at home. It errs towards sending: the server does the real reading."""
    folder = manifest.parent.resolve()

    def words_of(file: Path) -> set[str]:
        # A name that is not UTF-8 has no words to look for, so its file is always sent.
        return _words(file.stem) if file.stem.isprintable() else set()

    known = _mentioned(manifest, encoding, {word for file in files if file != manifest for word in words_of(file)})
    return [f for f in files if f == manifest or (words_of(f) <= known and f.resolve().is_relative_to(folder))]


def _words(text: str) -> set[str]:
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
    """As in `cnntune run . > notes.txt`."""
    with suppress(OSError):
        return any(os.path.samestat(entry.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _is_data(entry: os.DirEntry[str]) -> bool:
    return not (entry.name.endswith(_NOT_DATA) or _is_own_output(entry) or _is_keras_model(entry))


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
    left_out = (*_RESULTS, *_MORE_RESULTS) if names.issuperset(_RESULTS) else ()
    for entry in entries:
        if entry.name.startswith(".") or entry.name in left_out:
            continue
        if entry.is_dir() and belongs(f"{entry.name}/"):
            yield from _walk(Path(entry), belongs, above | {real})
        elif entry.is_file() and belongs(entry.name) and _is_data(entry):
            yield Path(entry)

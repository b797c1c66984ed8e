"""Turns Parquet and Arrow tables that hold image or audio files, as Hugging Face's do, into files and a manifest."""

import io
import json
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files import arrow
from cnntune.dataset.files.kinds import kind_of
from cnntune.dataset.files.names import path_side, some, suffix
from cnntune.dataset.files.sheets import cell_of
from cnntune.dataset.files.streams import SpanOpener
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.layout import SIDE_NAMES, TRAIN
from cnntune.dataset.readings.headings import PATHS, key_of
from cnntune.dataset.readings.manifests import asked_tables
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind

_NAME_HEADINGS = PATHS[:4]
"""Columns that only name the embedded file. They are left out, so that the manifest has one column of paths."""
_LONGEST_CELL = 2000
"""Longer text, such as a transcript, is cut off in the manifest."""
_HEAD_BYTES = 16
"""Enough to tell a file's kind."""


class Unpacked(NamedTuple):
    """The embedded files of some tables, and a manifest of the other columns, as a tree that the readings can take."""

    tree: Tree
    kinds: dict[str, Kind]
    """The files, named for their rows and in their order."""
    manifest: str
    """The manifest's name in the tree."""
    tables: str
    """The tables' names, which messages give in place of the manifest's."""
    class_order: dict[str, list[str]]
    """By column, the order of the classes, where the tables' metadata has one."""
    file_names: dict[str, str]
    """The name that each file had before it went into its table. Empty unless all have one."""


def unpack_embedded(tree: Tree, context: ImportContext, stack: ExitStack) -> Unpacked | None:
    """Copies the files that tables hold end to end into one temporary file. None if no table holds files."""
    candidates = [name for name in asked_tables(tree, context) or sorted(tree.files) if suffix(name) in arrow.SUFFIXES]
    first_rows = {name: next(arrow.records(name, tree.files[name], context.limits), {}) for name in candidates}
    names = [name for name in candidates if any(map(_is_file, first_rows[name].values()))]
    if not names:
        return None
    names.sort(key=lambda name: path_side(name) or TRAIN)
    first_row = first_rows[names[0]]
    column = _file_column(names[0], first_row, context)
    others = [key for key, value in first_row.items() if not _is_file(value) and key_of(key) not in _NAME_HEADINGS]
    names_give_sides = "split" not in map(key_of, others) and any(map(path_side, names))

    copy = stack.enter_context(TemporaryFile(dir=context.folder))  # noqa: SIM115
    unpacked = Tree(context.limits)
    manifest = io.BytesIO()
    kinds: dict[str, Kind] = {}
    file_names: dict[str, str] = {}
    for name in names:
        for number, record in enumerate(arrow.records(name, tree.files[name], context.limits), 1):
            path = f"{name}, row {number}"
            data = _content(record.get(column))
            unpacked.count(len(data))
            unpacked.files[path] = SpanOpener(copy, copy.tell(), len(data))
            copy.write(data)
            kinds[path] = kind_of(data[:_HEAD_BYTES]) or "images"
            file_names[path] = _original_name(record.get(column))
            row = {column: path} | {key: _one_line(record.get(key)) for key in others}
            if names_give_sides:
                row["split"] = SIDE_NAMES[path_side(name) or TRAIN]
            manifest.write(json.dumps(row).encode() + b"\n")
    copy.flush()

    manifest_name = f"{names[0]}.jsonl".replace("/", " ")
    unpacked.files[manifest_name] = partial(_opened, manifest.getvalue())
    context.choose(path_column=column)
    class_order = arrow.class_order(tree.files[names[0]])
    if not all(file_names.values()):
        file_names = {}
    return Unpacked(unpacked, kinds, manifest_name, some(names, 3), class_order, file_names)


def _original_name(value: object) -> str:
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        return cell_of(value).replace("\\", "/")
    return ""


def _one_line(value: object) -> str:
    return " ".join(cell_of(value).split())[:_LONGEST_CELL]


def _opened(data: bytes) -> IO[bytes]:
    return io.BytesIO(data)


def _file_column(name: str, record: dict[str, Any], context: ImportContext) -> str:
    columns = [key for key, value in record.items() if _is_file(value)]
    if asked := context.options.path_column:
        chosen = [key for key in columns if asked in (key, list(record).index(key) + 1)]
    else:
        chosen = [key for key in columns if key_of(key) in PATHS] or columns
    if len(chosen) != 1:
        raise InputError(f"{name} has files in these columns: {some(columns)}. Name one.", "dataset.path_column")
    return chosen[0]


def _is_file(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("bytes"), bytes) or value.keys() >= {"array", "sampling_rate"}
    return isinstance(value, bytes) and kind_of(value[:_HEAD_BYTES]) is not None


def _content(value: Any) -> bytes:
    """The bytes of the file in a cell. Decoded audio is written as a WAV file, and a cell without a file gives none."""
    if isinstance(value, dict) and value.get("array") and value.get("sampling_rate"):
        import soundfile

        wave = io.BytesIO()
        soundfile.write(wave, np.array(value["array"], np.float32), int(value["sampling_rate"]), "FLOAT", format="WAV")
        return wave.getvalue()
    if isinstance(value, dict):
        value = value.get("bytes")
    if isinstance(value, bytes):
        return value
    return b""

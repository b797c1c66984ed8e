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
from cnntune.dataset.files.streams import open_span
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.layout import SIDE_NAMES, TRAIN
from cnntune.dataset.readings.headings import PATHS, key_of
from cnntune.dataset.readings.manifests import asked_tables
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind


class Unpacked(NamedTuple):
    tree: Tree
    kinds: dict[str, Kind]
    """The files, named for their rows and in their order."""
    manifest: str
    tables: str
    class_order: dict[str, list[str]]
    file_names: dict[str, str]
    """The name that each file had before it went into its table. Empty unless all have one."""


def unpack_embedded(tree: Tree, context: ImportContext, stack: ExitStack) -> Unpacked | None:
    """None unless tables hold files. These are copied end to end into one file without a name."""
    names = [name for name in asked_tables(tree, context) or sorted(tree.files) if suffix(name) in arrow.SUFFIXES]
    firsts = {name: next(arrow.records(name, tree.files[name], context.limits), {}) for name in names}
    names = [name for name in names if any(map(_is_file, firsts[name].values()))]
    if not names:
        return None
    names.sort(key=lambda name: path_side(name) or TRAIN)
    first = firsts[names[0]]
    column = _file_column(names[0], first, context)
    others = [key for key, value in first.items() if not _is_file(value) and key_of(key) not in PATHS[:4]]
    has_sides = "split" not in map(key_of, others) and any(map(path_side, names))
    copy = stack.enter_context(TemporaryFile(dir=context.folder))  # noqa: SIM115
    inner, kinds, manifest = Tree(context.limits), {}, io.StringIO()
    file_names: dict[str, str] = {}
    for name in names:
        for number, record in enumerate(arrow.records(name, tree.files[name], context.limits), 1):
            path, data = f"{name}, row {number}", _content(record.get(column))
            inner.count(len(data))
            inner.files[path] = partial(open_span, copy, copy.tell(), len(data))
            copy.write(data)
            kinds[path] = kind_of(data[:16]) or "images"
            file_names[path] = cell_of(record.get(column)).replace("\\", "/") if _has_path(record.get(column)) else ""
            row = {column: path} | {key: " ".join(cell_of(record.get(key)).split())[:2000] for key in others}
            if has_sides:
                row["split"] = SIDE_NAMES[path_side(name) or TRAIN]
            manifest.write(json.dumps(row) + "\n")
    copy.flush()
    title = some(names, 3)
    listing = f"{names[0]}.jsonl".replace("/", " ")
    inner.files[listing] = partial(_opened, manifest.getvalue().encode())
    context.choose(path_column=column)
    class_order = arrow.class_order(tree.files[names[0]])
    return Unpacked(inner, kinds, listing, title, class_order, file_names if all(file_names.values()) else {})


def _has_path(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("path"), str)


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
    return isinstance(value, bytes) and kind_of(value[:16]) is not None


def _content(value: Any) -> bytes:
    if isinstance(value, dict) and value.get("array") and value.get("sampling_rate"):
        import soundfile

        wave = io.BytesIO()
        soundfile.write(wave, np.array(value["array"], np.float32), int(value["sampling_rate"]), "FLOAT", format="WAV")
        return wave.getvalue()
    value = value.get("bytes") if isinstance(value, dict) else value
    return value if isinstance(value, bytes) else b""

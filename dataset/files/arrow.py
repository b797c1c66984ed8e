"""Reads Parquet and Arrow files a few rows at a time."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from cnntune.dataset.files.streams import Opener, read_failure
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits

SUFFIXES = ("parquet", "pq", "arrow")
_BATCH_BYTES, _MOST_BATCH_ROWS = 2**21, 1024
"""How much is read at a time. A row can hold a whole picture, so the number of rows alone does not bound the memory."""


def records(name: str, opener: Opener, limits: Limits) -> Iterator[dict[str, Any]]:
    """Each row by its columns' names. Where Hugging Face stored the names of classes, they replace the numbers."""
    import pyarrow

    size = 0
    with read_failure(name), opener() as file:
        try:
            schema, batches = _open(file)
            names = class_names(schema.metadata)
            for batch in batches:
                size += batch.nbytes
                limits.check("unpacked_bytes", size, f"Unpacked, {name}")
                for record in batch.to_pylist():
                    yield record | {column: _named(record.get(column), known) for column, known in names.items()}
        except pyarrow.ArrowException as error:
            raise InputError(f"{name} is damaged or cut short ({error}). Copy it again.") from error


def class_order(opener: Opener) -> dict[str, list[str]]:
    """The names of classes for each column that has them, in the order of their numbers."""
    with opener() as file:
        schema, _ = _open(file)
        return class_names(schema.metadata)


def class_names(metadata: dict[bytes, bytes] | None) -> dict[str, list[str]]:
    """The names of classes that Hugging Face keeps in a schema's metadata, by column."""
    found = {}
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        for column, feature in json.loads((metadata or {})[b"huggingface"])["info"]["features"].items():
            inner = _item_feature(feature)
            if inner.get("_type") == "ClassLabel" and inner.get("names"):
                found[column] = [str(name) for name in inner["names"]]
    return found


def _item_feature(feature: Any) -> Any:
    """A column of lists describes its items either in a list or under `feature`. Any other describes itself."""
    if isinstance(feature, list):
        return feature[0]
    return feature.get("feature", feature)


def _open(file: IO[bytes]) -> tuple[Any, Iterator[Any]]:
    """The schema, and the batches of rows."""
    import pyarrow.ipc
    import pyarrow.parquet

    magic = file.read(6)
    file.seek(0)
    if magic == b"ARROW1":
        whole = pyarrow.ipc.open_file(file)
        return whole.schema, map(whole.get_batch, range(whole.num_record_batches))
    if not magic.startswith(b"PAR1"):
        stream = pyarrow.ipc.open_stream(file)
        return stream.schema, iter(stream)
    # Without a buffer, a row group is read whole, and one group often holds the whole file.
    table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
    row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
    rows = min(_MOST_BATCH_ROWS, max(1, _BATCH_BYTES // (row_bytes + 1)))
    return table.schema_arrow, table.iter_batches(rows, use_threads=False)


def _named(value: Any, names: list[str]) -> Any:
    """The class's name for a number. A number without one, such as -1, stands for a label that is withheld."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None
    return value

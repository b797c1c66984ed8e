"""One view of a table, whether it is delimited text, JSON Lines, JSON, Parquet or Arrow."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice
from typing import IO, Any

from cnntune.dataset.files import arrow, tables
from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.streams import Opener, decompressed, read_failure
from cnntune.dataset.files.tables import Row
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.text.decoding import encoding_of, is_guess
from cnntune.spec.wire.bundles import MANIFEST_SUFFIXES

_SUFFIXES = (*MANIFEST_SUFFIXES, "json", *arrow.SUFFIXES)
_HEAD = 2**20
_LARGEST_WHOLE = 2**30
_LONGEST_LINE = 2**26


def is_table(name: str) -> bool:
    return suffix(name.removesuffix(".gz")) in _SUFFIXES


class Sheet:
    """A table that is read `whole` has its encoding told from all its bytes, and any other from its first megabyte."""

    def __init__(self, name: str, opener: Opener, encoding: str | None, limits: Limits, *, whole: bool = False) -> None:
        self.name, self.opener = name, opener
        self._asked, self._limits, self._whole = encoding, limits, whole

    @cached_property
    def is_arrow(self) -> bool:
        return suffix(self.name) == "arrow" or self._bytes(4) == b"PAR1"

    @cached_property
    def is_delimited(self) -> bool:
        """The other forms hold records, whose first row is always their header."""
        return not self.is_arrow and "json" not in suffix(self.name) and not self.head.lstrip().startswith('{"')

    @cached_property
    def encoding(self) -> str:
        return self._asked or encoding_of(self._bytes(_LARGEST_WHOLE if self._whole else _HEAD))

    @property
    def warnings(self) -> list[str]:
        if self.is_arrow or self._asked or not is_guess(self.encoding):
            return []
        return [f"{self.name} was read as {self.encoding}. If names or labels look wrong, set dataset.encoding."]

    @cached_property
    def head(self) -> str:
        """The first lines of the text."""
        data = self._bytes(_HEAD)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{self.name} is a workbook, not text. Save it as CSV.")
        text = data.decode(self.encoding, "replace").lstrip("\ufeff")
        return text if len(data) < _HEAD else text[: text.rfind("\n") + 1] or text

    def forget_head(self) -> None:
        """Among thousands of tables, their first lines would fill the memory."""
        self.__dict__.pop("head", None)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @cached_property
    def unit(self) -> str:
        return "row" if self.is_arrow or suffix(self.name) == "json" else "line"

    def rows(self, choose_delimiter: Callable[[str], str] = tables.numbers_delimiter) -> Iterator[Row]:
        """Streamed, but for a .json file."""
        if self.is_arrow:
            return _as_rows(enumerate(arrow.records(self.name, self.opener, self._limits), 1))
        if self.is_delimited:
            return tables.rows(self._lines(), choose_delimiter(self.head), self.name)
        return _as_rows(self._json_records())

    def _json_records(self) -> Iterator[tuple[int, Any]]:
        first, _, rest = self.head.lstrip().partition("\n")
        is_lines = first.rstrip().endswith("}") and rest.startswith("{")
        if first.startswith("[") or (suffix(self.name) == "json" and not is_lines):
            document = self._parsed(self._bytes(_LARGEST_WHOLE).decode(self.encoding, "replace"), 1)
            if isinstance(document, dict):
                document = [{"file": key, "value": value} for key, value in document.items()]
            yield from enumerate(document if isinstance(document, list) else (), 1)
            return
        for line, text in enumerate(self._lines(), 1):
            if text.strip("\ufeff\x1a\0 \t\n"):
                yield line, self._parsed(text, line)

    def _parsed(self, text: str, line: int) -> Any:
        try:
            return json.loads(text.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1 if "\n" in text.strip() else 0
            cause = getattr(error, "msg", "it nests too deeply")
            raise InputError(f"{self.name}, line {line}: this is not JSON ({cause}). Mend or remove it.") from error

    def _lines(self) -> Iterator[str]:
        size = 0
        with self._opened() as file, io.TextIOWrapper(file, self.encoding) as text:
            while line := text.readline(_LONGEST_LINE):
                size += len(line)
                if len(line) == _LONGEST_LINE:
                    raise InputError(f"{self.name} has a line of over {_LONGEST_LINE:,} characters. Is it a table?")
                if size > self._limits.unpacked_bytes:
                    self._limits.check("unpacked_bytes", size, self.name)
                yield line.lstrip("\ufeff")

    def _bytes(self, size: int) -> bytes:
        with self._opened() as file:
            blocks = iter(lambda: file.read(min(size, _HEAD)), b"")
            data = b"".join(islice(blocks, max(1, size // _HEAD)))
        if len(data) == _LARGEST_WHOLE:
            raise InputError(f"{self.name} is too large for a manifest. Keep only the columns that are needed.")
        return data

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with read_failure(self.name), self.opener() as file:
                yield decompressed(file)
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self.encoding} text throughout. Name its encoding, or save it as UTF-8.",
                "dataset.encoding",
            ) from error


def _as_rows(numbered: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    records = ((line, record) for line, record in numbered if isinstance(record, dict))
    first = list(islice(records, 200))
    keys = list(dict.fromkeys(key for _, record in first for key in record))
    if keys:
        yield Row(0, keys)
    for line, record in chain(first, records):
        if cells := tables.trimmed(cell_of(record.get(key)) for key in keys):
            yield Row(line, cells)


def cell_of(value: object) -> str:
    """A record's value as a table's cell. A list is written as JSON."""
    if isinstance(value, dict) and "path" in value:
        value = value["path"]
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or isinstance(value, bytes) else str(value)

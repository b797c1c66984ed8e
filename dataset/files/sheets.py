"""One view of a table, whether it is delimited text, JSON Lines, JSON, Parquet or Arrow."""

import codecs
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
from cnntune.spec.text.decoding import EXAMINED_BYTES, EncodingError, encoding_of, guess_warnings
from cnntune.spec.wire.bundles import MANIFEST_SUFFIXES

_SUFFIXES = (*MANIFEST_SUFFIXES, "json", *arrow.SUFFIXES)
_HEAD = 2**20
_LARGEST_WHOLE = 2**30
_LONGEST_LINE = 2**26
_ZERO_WIDTH_SPACE = "\ufeff"
"""It starts a line wherever files with byte order marks were joined into one."""


def is_table(name: str) -> bool:
    return suffix(name.removesuffix(".gz")) in _SUFFIXES


class Sheet:
    """A table's file, whose rows can be read any number of times. `encoding` is the spec's option, if it is set."""

    def __init__(self, name: str, opener: Opener, encoding: str | None, limits: Limits) -> None:
        self.name = name
        self.opener = opener
        self._asked_encoding = encoding
        self._limits = limits

    @cached_property
    def is_arrow(self) -> bool:
        return suffix(self.name) == "arrow" or self._bytes(4) == b"PAR1"

    @cached_property
    def is_delimited(self) -> bool:
        """The other forms hold records, whose first row is always their header."""
        return not self.is_arrow and "json" not in suffix(self.name) and not self.head.lstrip().startswith('{"')

    @cached_property
    def encoding(self) -> str | None:
        """None if the file is not text."""
        return self._asked_encoding or encoding_of(self._bytes(EXAMINED_BYTES))

    @property
    def warnings(self) -> list[str]:
        if self.is_arrow or self._asked_encoding:
            return []
        return guess_warnings(self.name, self.encoding)

    @cached_property
    def head(self) -> str:
        """The first lines of the text."""
        data = self._bytes(_HEAD)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{self.name} is a workbook, not text. Save it as CSV.")
        if len(data) < _HEAD:
            return self._text(data, is_whole=True)
        text = self._text(data, is_whole=False)
        whole_lines = text[: text.rfind("\n") + 1]
        return whole_lines or text

    def forget_head(self) -> None:
        """Among thousands of tables, their first lines would fill the memory."""
        self.__dict__.pop("head", None)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @cached_property
    def unit(self) -> str:
        return "row" if self.is_arrow or suffix(self.name) == "json" else "line"

    def rows(self, choose_delimiter: Callable[[str], tables.Delimiter] = tables.choose_delimiter) -> Iterator[Row]:
        """Streamed, but for a .json file."""
        if self.is_arrow:
            return _as_rows(enumerate(arrow.records(self.name, self.opener, self._limits), 1))
        if self.is_delimited:
            return tables.rows(self._lines(), choose_delimiter(self.head).character, self.name)
        return _as_rows(self._json_records())

    def _json_records(self) -> Iterator[tuple[int, Any]]:
        first, _, rest = self.head.lstrip().partition("\n")
        is_lines = first.rstrip().endswith("}") and rest.startswith("{")
        if first.startswith("[") or (suffix(self.name) == "json" and not is_lines):
            document = self._parsed(self._text(self._bytes(_LARGEST_WHOLE), is_whole=True), 1)
            if isinstance(document, dict):
                document = [{"file": key, "value": value} for key, value in document.items()]
            yield from enumerate(document if isinstance(document, list) else (), 1)
            return
        for line, text in enumerate(self._lines(), 1):
            if text.strip("\x1a\0 \t\n"):
                yield line, self._parsed(text, line)

    def _parsed(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1 if "\n" in text.strip() else 0
            cause = getattr(error, "msg", "it nests too deeply")
            raise InputError(f"{self.name}, line {line}: this is not JSON ({cause}). Mend or remove it.") from error

    def _codec(self) -> str:
        if self.encoding is None:
            raise EncodingError.at(self.name, None)
        return self.encoding

    def _text(self, data: bytes, *, is_whole: bool) -> str:
        """Unless `data` is the whole file, it may end in the middle of a character."""
        try:
            text = codecs.getincrementaldecoder(self._codec())().decode(data, final=is_whole)
        except UnicodeError as error:
            raise EncodingError.in_lines(self.name, self.encoding, 0, error) from error
        return text.lstrip(_ZERO_WIDTH_SPACE)

    def _lines(self) -> Iterator[str]:
        size = lines_read = 0
        with self._opened() as file, io.TextIOWrapper(file, self._codec()) as text:
            try:
                while line := text.readline(_LONGEST_LINE):
                    lines_read += 1
                    size += len(line)
                    if len(line) == _LONGEST_LINE:
                        raise InputError(f"{self.name} has a line of over {_LONGEST_LINE:,} characters. Is it a table?")
                    if size > self._limits.unpacked_bytes:
                        self._limits.check("unpacked_bytes", size, self.name)
                    yield line.lstrip(_ZERO_WIDTH_SPACE)
            except UnicodeError as error:
                raise EncodingError.in_lines(self.name, self.encoding, lines_read, error) from error

    def _bytes(self, size: int) -> bytes:
        with self._opened() as file:
            blocks = iter(lambda: file.read(min(size, _HEAD)), b"")
            data = b"".join(islice(blocks, max(1, size // _HEAD)))
        if len(data) == _LARGEST_WHOLE:
            raise InputError(f"{self.name} is too large for a manifest. Keep only the columns that are needed.")
        return data

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with read_failure(self.name), self.opener() as file:
            yield decompressed(file)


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

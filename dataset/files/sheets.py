"""Reads a table's rows, whether it is delimited text, JSON Lines, JSON, Parquet or Arrow."""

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
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How .xlsx and .xls files start."""
_HEAD = 2**20
"""How many bytes a table's form and delimiter are told from."""
_LARGEST_WHOLE = 2**30
_LONGEST_LINE = 2**26
"""A .json file, and a line of any other table, must fit in memory. These bound them."""
_RECORDS_FOR_KEYS = 200
"""The columns of a table of records are the keys of this many first ones."""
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
        """Whether it is text such as CSV. The other forms hold records, and their first row is always a header."""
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
        if data.startswith(_WORKBOOK_MAGIC):
            raise InputError(f"{self.name} is a workbook, not text. Save it as CSV.")
        if len(data) < _HEAD:
            return self._text(data, is_whole=True)
        text = self._text(data, is_whole=False)
        whole_lines = text[: text.rfind("\n") + 1]
        return whole_lines or text

    def forget_head(self) -> None:
        """Frees `head`. The first lines of thousands of tables would fill the memory."""
        self.__dict__.pop("head", None)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    @cached_property
    def unit(self) -> str:
        """What the numbers of its rows count."""
        if self.is_arrow or suffix(self.name) == "json":
            return "row"
        return "line"

    def rows(self, choose_delimiter: Callable[[str], tables.Delimiter] = tables.choose_delimiter) -> Iterator[Row]:
        """The rows that are not blank. They are streamed, except those of a .json file."""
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
            if isinstance(document, list):
                yield from enumerate(document, 1)
            return
        for line, text in enumerate(self._lines(), 1):
            if text.strip("\x1a\0 \t\n"):
                yield line, self._parsed(text, line)

    def _parsed(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            if "\n" in text.strip():
                line += getattr(error, "lineno", 1) - 1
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
        """Up to `size` first bytes. They are read in blocks, so that a small file takes little memory."""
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
    """A header of the records' keys, and then a row for each record."""
    records = ((line, record) for line, record in numbered if isinstance(record, dict))
    first = list(islice(records, _RECORDS_FOR_KEYS))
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
    if value is None or isinstance(value, bytes):
        return ""
    return str(value)

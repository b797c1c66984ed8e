"""Reads a spec's text, YAML or JSON, into plain values, within stated limits."""

import json
import logging
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from cnntune.spec.errors import InputError, TooLargeError
from cnntune.spec.text.decoding import encoding_of, is_guess
from cnntune.spec.text.validation import join_place

MAX_BYTES = 256 * 1024
MAX_DEPTH = 40
MAX_VALUES = 20_000
"""Counted with every YAML alias expanded."""

_LARGEST_INTEGER = 2**63 - 1
"""What SQL can store."""
_LARGEST_FLOAT = 1e300

_INTEGER = re.compile(r"[-+]?\d[\d_]{0,30}")
_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# What comes along when a spec is pasted from a web page, a chat or a word processor.
_PASTED = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\u2212": "-"})
_FENCE = re.compile(r"\A\s{0,9}```\w*|^```\s{0,9}\Z", re.MULTILINE)
_END_OF_FILE = "\x1a"
_CURLY_QUOTED = re.compile("[\u201c\u201e](.*)[\u201c\u201d]|\u2018(.*)\u2019")

log = logging.getLogger(__name__)


def read_document(content: bytes | str) -> Any:
    """The plain values in a YAML or JSON text. Raises InputError with the place of any fault."""
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"A spec may be {MAX_BYTES // 1024} KB at most. Is this file the data, and not the spec?")
    if isinstance(content, bytes):
        content = _decode(content)
    text = _FENCE.sub("", content.translate(_PASTED).rstrip(_END_OF_FILE))
    try:
        document = json.loads(text, object_pairs_hook=_unrepeated)
    except (ValueError, RecursionError):
        # JSON is YAML too, and that reader knows on which line a fault lies.
        if text.lstrip().startswith("{"):
            # JSON may be indented with tabs, which YAML forbids.
            text = text.replace("\t", " ")
        document = _read_yaml(text)
    check_document(document)
    return document


def check_document(document: Any) -> None:
    """Refuses what is too deep or too large to walk, and values that JSON and SQL cannot hold."""
    pending: list[tuple[Any, str, int]] = [(document, "", 0)]
    for _ in range(MAX_VALUES + 1):
        if not pending:
            return
        value, place, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep()
        if isinstance(value, dict):
            for key in value:
                _check_key(key, place)
            pending += [(item, join_place(place, key), depth + 1) for key, item in value.items()]
        elif isinstance(value, list | tuple):
            pending += [(item, join_place(place, index), depth + 1) for index, item in enumerate(value)]
        else:
            _check_scalar(value, place)
        if len(pending) > MAX_VALUES:
            break
    raise _too_many()


def _check_key(key: Any, place: str) -> None:
    if not isinstance(key, str):
        raise _not_plain(place)
    _check_scalar(key, place)


def _check_scalar(value: Any, place: str) -> None:
    if isinstance(value, str):
        if re.search("[\x00\ud800-\udfff]", value):
            raise InputError("This text holds a character that cannot be stored: retype it.", place)
    elif isinstance(value, int | float):
        largest = _LARGEST_INTEGER if isinstance(value, int) else _LARGEST_FLOAT
        if abs(value) > largest or math.isnan(value):
            raise InputError("This number is too large, or not a number.", place)
    elif value is not None:
        raise _not_plain(place)


def _not_plain(place: str) -> InputError:
    return InputError("Only text, numbers, true, false, null, lists and text keys can stand in a spec.", place)


def _too_deep() -> TooLargeError:
    return TooLargeError(f"A spec may nest {MAX_DEPTH} levels deep at most.")


def _too_many() -> TooLargeError:
    return TooLargeError(f"A spec may hold {MAX_VALUES:,} values at most, with its aliases expanded.")


def _decode(content: bytes) -> str:
    encoding = encoding_of(content)
    if encoding is None:
        raise _not_text()
    if is_guess(encoding):
        log.warning("warning: The spec was read as %s. If its words look wrong, save it as UTF-8.", encoding)
    try:
        return content.decode(encoding)
    except UnicodeError:
        raise InputError(f"The spec is not {encoding} text throughout. Save it as UTF-8.") from None


def _not_text() -> InputError:
    return InputError("This is not a YAML or JSON text. Is this file the data, and not the spec?")


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _read_yaml(text: str) -> Any:
    try:
        return _YamlReader(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).read()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = ""
        if mark:
            line = "".join(text.splitlines()[mark.line : mark.line + 1])
        mend = "Check the indentation, brackets and quotes there."
        if "\t" in line:
            mend = "Indent with spaces, not tabs."
        elif re.search(r"^[ \t]*(//|/\*)", text, re.MULTILINE):
            mend = "Comments start with #, not // or /*."
        raise InputError(f"Not valid YAML or JSON: {error.problem}. {mend}", _position(mark)) from None
    except (yaml.YAMLError, UnicodeError):
        raise _not_text() from None


def _position(mark: Any) -> str:
    if not mark:
        return ""
    return f"line {mark.line + 1}, column {mark.column + 1}"


class _YamlReader:
    """Builds plain values from PyYAML's events.

    PyYAML's own loader reads 1e-4 as text and `no` as false, and lets a repeated key overwrite the first.

    ruamel.yaml mends those, but reads dates and tags as objects, builds aliases that hold themselves, and has no
    bound on depth. Undoing that would take as much code as this.
    """

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._merged_keys = 0

    def read(self) -> Any:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                document = self._value(next(self._events), "", 0)
                if document is not None:
                    documents.append(document)
        if len(documents) > 1:
            raise InputError("A spec is one YAML document: remove the `---` between its parts.")
        return documents[0] if documents else None

    def _value(self, event: Any, place: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _too_deep()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"No anchor &{event.anchor} ends before this alias.", _position(event.start_mark))
            return self._anchors[event.anchor]
        if event.tag is not None:
            raise InputError(f"YAML tags are not read: remove {event.tag}.", _position(event.start_mark))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_quoted = bool(event.style)
            value = event.value if is_quoted else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._children())
            value = [self._value(item, join_place(place, index), depth + 1) for index, item in items]
        else:
            value = self._mapping(place, depth)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, place: str, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        positions: dict[str, str] = {}
        for event in self._children():
            position = _position(event.start_mark)
            if not isinstance(event, yaml.ScalarEvent):
                raise InputError("A key must be a word.", position)
            key = _unquoted(event.value)
            if key in positions:
                message = f"This key is given twice, at {positions[key]} and at {position}. Keep one."
                raise InputError(message, join_place(place, key))
            positions[key] = position
            mapping[key] = self._value(next(self._events), join_place(place, key), depth + 1)
        merged = mapping.pop("<<", [])
        if not isinstance(merged, list):
            merged = [merged]
        for defaults in merged:
            if not isinstance(defaults, dict):
                raise InputError("`<<` takes an alias of keys with values.", positions["<<"])
            mapping = defaults | mapping
            self._merged_keys += len(mapping)
            if self._merged_keys > MAX_VALUES:
                raise _too_many()
        return mapping


def _plain_scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    return _unquoted(text)


def _unquoted(text: str) -> str:
    """Without the curly quotes that a word processor puts in place of straight ones."""
    quoted = _CURLY_QUOTED.fullmatch(text)
    if not quoted:
        return text
    return quoted[1] or quoted[2] or ""

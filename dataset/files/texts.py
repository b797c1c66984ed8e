"""Decodes the names that come as bytes, and keeps text that was not decoded out of the labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cnntune.spec.errors import InputError
from cnntune.spec.text.decoding import ENCODING_FIELD, EncodingError, encoding_of, guess_warnings, printable

_LOST_CHARACTER = re.compile("[\ufffd\ud800-\udfff]")
"""What programs put in place of bytes that they could not read: the replacement character, or a surrogate."""


class Decoded(NamedTuple):
    """Some names as text, with the warning to give if their encoding is a guess."""

    names: list[str]
    warnings: list[str]


def decode_names(names: Sequence[bytes], origin: str, asked: str | None) -> Decoded:
    """Decodes names that share one encoding, such as a zip's. `asked` is the `encoding` option."""
    encoding = asked or encoding_of(b"\n".join(names))
    if encoding is None:
        raise EncodingError.at(origin, None)
    try:
        texts = [name.decode(encoding) for name in names]
    except UnicodeDecodeError as error:
        raise EncodingError.at(f"{origin}: {error.object!r}", encoding) from error
    return Decoded(texts, [] if asked else guess_warnings(origin, encoding))


def has_lost_character(text: str) -> bool:
    return not text.isascii() and _LOST_CHARACTER.search(text) is not None


def lost_character(place: str, label: str) -> InputError:
    """The error for a label that another program has already decoded wrongly."""
    return InputError(
        f"{printable(place)}: the label {label!r} has lost a character, because it was once read in the wrong "
        "encoding. Retype it, or give the original file and name its encoding.",
        ENCODING_FIELD,
    )

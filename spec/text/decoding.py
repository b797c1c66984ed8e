"""Names the encoding of some bytes, with one call of chardet. Callers then decode strictly, and replace nothing."""

from cnntune.spec.errors import InputError

ENCODING_FIELD = "dataset.encoding"
EXAMINED_BYTES = 64 * 2**20
"""How much of a table its encoding is told from. More finds a later first accent, and takes more memory."""


class EncodingError(InputError):
    """Some of a data set's bytes cannot be read as text."""

    @classmethod
    def at(cls, place: str, encoding: str | None) -> "EncodingError":
        """`encoding` is the one that was tried, or None if the bytes fit none."""
        found = f"is not {encoding} text" if encoding else "is not text in any known encoding"
        return cls(f"{printable(place)} {found}. Name its encoding, or save it as UTF-8.", ENCODING_FIELD)

    @classmethod
    def in_lines(cls, name: str, encoding: str | None, lines_read: int, error: UnicodeError) -> "EncodingError":
        """Names the line. Text is decoded a block at a time, so the fault can lie some lines after those read."""
        if not isinstance(error, UnicodeDecodeError):
            return cls.at(name, encoding)
        sound = error.object[: error.start]
        line_ends = max(sound.count(b"\n"), sound.count(b"\r"))
        return cls.at(f"{name}, line {lines_read + line_ends + 1}", encoding)


def encoding_of(data: bytes) -> str | None:
    """The name of a codec that reads `data`, or None if it is not text.

    >>> encoding_of("name: Łódź".encode("utf-16"))
    'UTF-16'
    """
    import chardet

    return chardet.detect(data, max_bytes=EXAMINED_BYTES)["encoding"]


def is_guess(encoding: str) -> bool:
    """ASCII and Unicode can be recognised for certain, while the same bytes fit many code pages."""
    return not encoding.lower().startswith(("ascii", "utf"))


def guess_warnings(name: str, encoding: str | None) -> list[str]:
    """The warning that the user gets if the encoding that was found for `name` is a guess."""
    if encoding is None or not is_guess(encoding):
        return []
    return [f"{name} was read as {encoding}. If names or labels look wrong, set {ENCODING_FIELD}."]


def printable(text: str) -> str:
    """For messages: Python keeps the unreadable bytes of a file's name as surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()

"""Turns the bytes of a spec or a table into text."""

# Nobody saves tables in these, and a few accents are easily taken for them.
_UNLIKELY = ("mac_turkish", "mac_iceland", "cp1006", "cp1257", "cp1258", "cp874", "hz", "utf-7")


def encoding_of(data: bytes) -> str:
    """The name of a codec that reads `data`, and any UTF-8 that follows plain ASCII.

    >>> encoding_of("name: Łódź".encode("utf-16"))
    'UTF-16'
    """
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, exclude_encodings=_UNLIKELY)["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found)


def is_guess(encoding: str) -> bool:
    """Unicode proves itself, while the same bytes fit many code pages."""
    return not encoding.lower().startswith("utf")

"""Errors and logs are stored as plain text."""

import re

# Colour and cursor codes, links and titles, and any other control character but a tab or a line's end.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]?|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f]")


def plain(text: str) -> str:
    """The text without terminal codes, which Keras puts into its messages, or characters that a database refuses."""
    return _TERMINAL_CODES.sub("", text).encode(errors="backslashreplace").decode()

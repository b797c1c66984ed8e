"""Logging to standard error or a file, as text or as one JSON object a line."""

import json
import logging
import re
from datetime import UTC, datetime
from pathlib import Path

from cnntune.runtime.settings import Settings

_CONTEXT = ("worker", "search", "trial", "dataset")
_SECRETS = re.compile(r"(?<=://)[^/@\s:]*:\S*(?=@)|(?<=password=)[^&\s]+|cnt_[\w-]{20,}")
"""A URL's user and password, a `password=` argument, or one of cnntune's tokens."""


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = redact(super().format(record))
        context = {name: getattr(record, name) for name in _CONTEXT if hasattr(record, name)}
        if self._as_json:
            return json.dumps({"time": time, "level": record.levelname.lower(), "message": message, **context})
        return " ".join([time, record.levelname, message, *(f"{name}={value}" for name, value in context.items())])


def redact(text: str) -> str:
    """The text with `***` in place of passwords and tokens."""
    return _SECRETS.sub("***", text)


def configure_logging(settings: Settings, file: Path | None = None) -> None:
    handler = logging.FileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("cnntune").setLevel(logging.INFO)

"""Small files that go with a spec, kept under their hash: tables of corrections, and earlier searches' handovers."""

import hashlib
import re
from pathlib import Path

from cnntune.api.service import Service
from cnntune.runtime.store import ATTACHMENT, attachment_folder, scratch
from cnntune.spec.errors import InputError

_REFERENCE = re.compile(r"sha256:[0-9a-f]{64}")


def keep(service: Service, file: Path) -> str:
    """Moves a scratch file into the store, and returns its `sha256:HEX`."""
    with file.open("rb") as content:
        reference = f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"
    with scratch(service.store) as folder:
        folder.mkdir()
        file.replace(folder / ATTACHMENT)
        service.store.put(f"{attachment_folder(reference)}/{ATTACHMENT}", folder / ATTACHMENT)
    return reference


def local_path(service: Service, reference: str, field: str) -> Path:
    """The file of an attachment. A request can name only a `sha256:HEX`, and never a path on the server."""
    try:
        if _REFERENCE.fullmatch(reference):
            return service.packs.folder(attachment_folder(reference)) / ATTACHMENT
    except FileNotFoundError:
        pass
    raise InputError(
        "The server has no such file. Give the path of one to the SDK or a command, or POST it to /v1/attachments.",
        field,
    )

"""Gets data onto a server as a stored data set: uploads it unless the server has it, and waits for the import."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from cnntune.client.arrays import save_arrays
from cnntune.client.connection import NO_READ_LIMIT, Connection, segment
from cnntune.client.progress import TransferBar
from cnntune.client.specs import existing_path
from cnntune.client.uploads import Upload
from cnntune.spec.errors import DiskFullError, InputError, NotFoundError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS, ImportOptions
from cnntune.spec.states import ImportState
from cnntune.spec.text.validation import validate
from cnntune.spec.wire.bundles import stands_alone
from cnntune.spec.wire.datasets import LONGEST_NAME, StoredDataset

_POLL_SECONDS = 0.1


class ImportRequest(NamedTuple):
    """How data is to be stored. The fields are query parameters of `POST /v1/datasets`."""

    name: str | None
    options: dict[str, Any]
    replace: bool
    """Whether to take the name from another data set that has it."""
    view: bool = False
    """True for a spec's data: stored files that are read with other options become a view, which is not listed."""


class DataSender:
    """Sends data sets and attachments to one server."""

    def __init__(self, connection: Connection, *, progress: bool) -> None:
        self._connection = connection
        self._progress = progress

    def store(self, data: Any, request: ImportRequest) -> StoredDataset:
        """Stores arrays or a local path. Any other text is taken for a source that the server knows."""
        if not isinstance(data, str | os.PathLike):
            with tempfile.TemporaryDirectory(prefix="cnntune-") as folder:
                save_arrays(data, Path(folder))
                return self._upload(Upload.of(Path(folder)), request)
        source = os.fspath(data)
        if path := existing_path(source, Path()):
            upload = Upload.of(path, request.options.get("encoding"))
            return self._upload(upload, request._replace(name=request.name or _name_of(path)))
        try:
            return self._import(request, source=source)
        except (NotFoundError, InputError) as error:
            is_unknown = isinstance(error, NotFoundError) or error.faults[0].field == "dataset.source"
            if not is_unknown or source.startswith(("builtin:", "stored:")):
                raise
            raise InputError(f"There is no file or folder {source!r}. {_reason(error)}", "dataset") from None

    def store_for_scoring(self, data: Any, options: dict[str, Any]) -> str:
        """Returns the id of a stored data set that holds this data."""
        if isinstance(data, StoredDataset):
            return data.id
        return self.store(data, ImportRequest(None, self.import_options(options), replace=False, view=True)).id

    def attach(self, file: Path) -> str:
        """Uploads a file that goes with a spec, and returns the `sha256:HEX` by which the spec names it."""
        content = content_of(file)
        answer = self._connection.json("POST", "/v1/attachments", body=lambda: [content], timeout=NO_READ_LIMIT)
        return str(answer["id"])

    def import_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Validates a user's options, and replaces each local file that they name by an attachment."""
        names = {key: os.fspath(options[key]) for key in ATTACHED_OPTIONS if options.get(key)}
        attached = {key: self.attach(Path(name)) for key, name in names.items() if not name.startswith("sha256:")}
        return validate(ImportOptions, options | attached, "dataset").given()

    def _upload(self, upload: Upload, request: ImportRequest) -> StoredDataset:
        if upload.manifest:
            request = request._replace(options={**request.options, "manifest": upload.manifest})
        content_hash, size = upload.fingerprint()
        try:
            return self._import(request, source=content_hash)
        except NotFoundError:
            pass  # The server does not have these bytes yet.

        def body() -> Iterator[bytes]:
            with TransferBar("Uploading", shown=self._progress) as bar:
                sent = 0
                for chunk in upload.chunks():
                    if sent + len(chunk) > size:
                        break
                    yield chunk
                    sent += len(chunk)
                    bar.update(sent, size)
            if sent != size:
                raise InputError("The files changed while they were being uploaded. Try again.", "dataset")

        return self._import(request, body=body, headers={"Content-Length": str(size)})

    def _import(self, request: ImportRequest, source: str | None = None, **http_options: Any) -> StoredDataset:
        query = {**request._asdict(), "source": source, "options": json.dumps(request.options), "wait": False}
        given = {key: value for key, value in query.items() if value is not None}
        answer = self._connection.json("POST", "/v1/datasets", params=given, timeout=NO_READ_LIMIT, **http_options)
        stored = StoredDataset.model_validate(answer)
        with TransferBar("Importing", shown=self._progress and stored.state is ImportState.IMPORTING) as bar:
            while stored.state is ImportState.IMPORTING:
                bar.update(stored.done, stored.total)
                time.sleep(_POLL_SECONDS)
                stored = fetch_dataset(self._connection, stored.id)
        if stored.state is ImportState.FAILED:
            if stored.error_status == HTTPStatus.INSUFFICIENT_STORAGE:
                raise DiskFullError(stored.error)
            raise InputError(stored.error or "The import failed.", faults=stored.faults)
        # A data set can have several names, and only the first answer has the one that was asked for.
        return stored.model_copy(update={"name": answer["name"]})


def fetch_dataset(connection: Connection, name_or_id: str) -> StoredDataset:
    return StoredDataset.model_validate(connection.json("GET", f"/v1/datasets/{segment(name_or_id)}"))


def content_of(file: str | os.PathLike[str]) -> bytes:
    """Reads a user's file. Raises InputError if that fails."""
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def _name_of(path: Path) -> str:
    """The default name of a data set: that of its folder, or of the one file that holds all of it."""
    real = path.resolve()
    if real.is_dir():
        name = real.name
    elif stands_alone(real.name):
        name = real.stem
    else:
        name = real.parent.name
    return name.encode(errors="replace").decode()[:LONGEST_NAME] or "data"


def _reason(error: NotFoundError | InputError) -> str:
    if isinstance(error, NotFoundError):
        return str(error)
    return "Check the path."

"""The SDK's entry point."""

import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self

import httpx

from cnntune.client.arrays import save_arrays
from cnntune.client.connection import NO_READ_LIMIT, Connection, segment
from cnntune.client.local import PrivateStack
from cnntune.client.owner import OwnerTransport
from cnntune.client.progress import TransferBar
from cnntune.client.search import Search
from cnntune.client.specs import LocalSpec, SpecLike, existing_path, load_spec
from cnntune.client.statuses import status_from
from cnntune.client.uploads import Upload
from cnntune.spec.errors import DiskFullError, InputError, NotFoundError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS, ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.states import ImportState
from cnntune.spec.text.validation import validate
from cnntune.spec.wire.bundles import stands_alone
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.payloads import CheckReport, Health, SearchStatus, WorkerStatus

DEFAULT_URL = "http://localhost:8000"


class _Wish(NamedTuple):
    """How data is to be stored."""

    name: str | None
    options: dict[str, Any]
    replace: bool
    view: bool = False
    """It is for a spec, so other options make no data set of their own."""


class Client:
    """A cnntune server. `url` and `token` default to CNNTUNE_URL and CNNTUNE_TOKEN.

    While the server is away, each call is tried again for `retry_seconds`. With `progress=False` nothing is printed.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_seconds: float = 120,
        progress: bool = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url, token = url or os.environ.get("CNNTUNE_URL") or DEFAULT_URL, token or os.environ.get("CNNTUNE_TOKEN")
        self._connection = Connection(url, token, retry_seconds, transport)
        self._progress = progress
        self._stack: PrivateStack | None = None

    @classmethod
    def local(
        cls, home: str | os.PathLike[str] | None = None, workers: int | None = None, *, progress: bool = True
    ) -> Self:
        """Starts a private stack, which ends with the `with` block. Without a `home`, so does all that it stored."""
        stack = PrivateStack(None if home is None else Path(home).absolute(), workers)
        # CNNTUNE_TOKEN is meant for some other server.
        client = cls(stack.url, progress=progress, transport=OwnerTransport())
        client._stack, client._connection.on_failure = stack, stack.raise_if_failed
        return client

    @property
    def url(self) -> str:
        return self._connection.url

    @property
    def dashboard(self) -> str:
        """Its address. That of a private stack signs its owner in."""
        return self._stack.link if self._stack else self.url

    def submit(self, spec: SpecLike | LocalSpec, *, dataset: Any = None, idempotency_key: str | None = None) -> Search:
        """Uploads the spec's data unless the server has it, and starts the search.

        `dataset` replaces the spec's source: a path, a name, a stored data set or arrays.
        """
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        local = load_spec(spec, dataset=dataset) if isinstance(dataset, str | os.PathLike | None) else None
        document = self.prepare(local) if local else self.prepare(spec, dataset=dataset)
        # The server may first import photos at another size, and download weights.
        request: dict[str, Any] = {"json": document, "headers": headers, "timeout": NO_READ_LIMIT}
        answer = self._connection.json("POST", "/v1/searches?detail=brief", **request)
        return Search(self._connection, answer["id"], self._for_scoring, progress=self._progress, spec=local)

    def check(self, spec: SpecLike | LocalSpec, *, dataset: Any = None) -> CheckReport:
        document = self.prepare(spec, dataset=dataset)
        return CheckReport.model_validate(
            self._connection.json("POST", "/v1/searches/check", json=document, timeout=NO_READ_LIMIT)
        )

    def prepare(self, spec: SpecLike | LocalSpec, *, dataset: Any = None) -> dict[str, Any]:
        """Uploads and imports the spec's data. Returns the spec as the REST API takes it."""
        named = f"stored:{dataset.id}" if isinstance(dataset, StoredDataset) else dataset
        in_memory = not isinstance(named, str | os.PathLike | None)
        local = load_spec(spec, dataset="stored:arrays" if in_memory else named)
        if self._stack:
            self._stack.register(local.existing_code())
        document = local.spec.document()
        for place, file in local.attachments.items():
            part, key = place.split(".")
            document[part][key] = self._attach(file)
        section = parse_spec(document).dataset if local.attachments else local.spec.dataset
        options = section.import_options.given()
        if "search.continue_from" in local.attachments:
            # The server would add it, and import the data a second time.
            options["sides_from"] = document["search"]["continue_from"]
        wish = _Wish(None, options, replace=False, view=True)
        stored = self._store(dataset if in_memory else local.data or section.source, wish)
        document["dataset"]["source"] = f"stored:{stored.id}"
        if section.source.removeprefix("stored:") == stored.name and stored.names != (stored.name,) and not local.data:
            # The id does not say which of the data set's names was typed.
            document.setdefault("name", stored.name)
        return document

    def search(self, search_id: str) -> Search:
        return Search(self._connection, search_id, self._for_scoring, progress=self._progress)

    def searches(self, *, brief: bool = False) -> list[SearchStatus]:
        """Newest first. With `brief`, each one's `test` holds only its scores."""
        items = self._connection.items("/v1/searches", detail="brief" if brief else "sparse")
        return list(map(status_from, items))

    def upload_dataset(self, data: Any, name: str | None = None, **options: Any) -> StoredDataset:
        """Stores a path or `(x, y)` arrays, and waits for the import. Options are those of a spec's `dataset`."""
        return self._store(data, _Wish(name, self._import_options(options), replace=True))

    def dataset(self, name_or_id: str) -> StoredDataset:
        return StoredDataset.model_validate(self._connection.json("GET", f"/v1/datasets/{segment(name_or_id)}"))

    def datasets(self) -> list[StoredDataset]:
        return [StoredDataset.model_validate(item) for item in self._connection.items("/v1/datasets")]

    def rename_dataset(self, name_or_id: str, name: str, *, replace: bool = False) -> StoredDataset:
        """Raises ConflictError if another data set has the name, unless `replace` takes it from that one."""
        path, renaming = f"/v1/datasets/{segment(name_or_id)}", {"name": name, "replace": replace}
        return StoredDataset.model_validate(self._connection.json("PATCH", path, json=renaming))

    def delete_dataset(self, name_or_id: str) -> None:
        self._connection.json("DELETE", f"/v1/datasets/{segment(name_or_id)}")

    def workers(self) -> list[WorkerStatus]:
        return [WorkerStatus.model_validate(item) for item in self._connection.items("/v1/workers")]

    def health(self) -> Health:
        return Health.model_validate(self._connection.json("GET", "/healthz"))

    def close(self) -> None:
        self._connection.close()
        if self._stack:
            self._stack.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attach(self, file: Path) -> str:
        try:
            content = file.read_bytes()
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        return str(
            self._connection.json("POST", "/v1/attachments", body=lambda: [content], timeout=NO_READ_LIMIT)["id"]
        )

    def _import_options(self, options: dict[str, Any]) -> dict[str, Any]:
        names = {key: os.fspath(options[key]) for key in ATTACHED_OPTIONS if options.get(key)}
        attached = {key: self._attach(Path(name)) for key, name in names.items() if not name.startswith("sha256:")}
        return validate(ImportOptions, options | attached, "dataset").given()

    def _for_scoring(self, data: Any, options: dict[str, Any]) -> str:
        """The id of a stored data set that holds this data."""
        if isinstance(data, StoredDataset):
            return data.id
        return self._store(data, _Wish(None, self._import_options(options), replace=False, view=True)).id

    def _store(self, data: Any, wish: _Wish) -> StoredDataset:
        if not isinstance(data, str | os.PathLike):
            with tempfile.TemporaryDirectory(prefix="cnntune-") as folder:
                save_arrays(data, Path(folder))
                return self._upload(Upload.of(Path(folder)), wish)
        source = os.fspath(data)
        if path := existing_path(source, Path()):
            return self._upload(
                Upload.of(path, wish.options.get("encoding")), wish._replace(name=wish.name or _name_of(path))
            )
        try:
            return self._import(wish, source=source)
        except (NotFoundError, InputError) as error:
            unknown = isinstance(error, NotFoundError) or error.faults[0].field == "dataset.source"
            if not unknown or source.startswith(("builtin:", "stored:")):
                raise
            raise InputError(f"There is no file or folder {source!r}. {_reason(error)}", "dataset") from None

    def _upload(self, upload: Upload, wish: _Wish) -> StoredDataset:
        if upload.manifest:
            wish = wish._replace(options={**wish.options, "manifest": upload.manifest})
        content, size = upload.fingerprint()
        try:
            return self._import(wish, source=content)
        except NotFoundError:
            pass

        def body() -> Iterator[bytes]:
            with TransferBar("Uploading", shown=self._progress) as bar:
                sent = 0
                for chunk in upload.chunks():
                    if sent + len(chunk) > size:
                        break
                    yield chunk
                    bar.update(sent := sent + len(chunk), size)
            if sent != size:
                raise InputError("The files changed while they were being uploaded. Try again.", "dataset")

        return self._import(wish, body=body, headers={"Content-Length": str(size)})

    def _import(self, wish: _Wish, source: str | None = None, **request: Any) -> StoredDataset:
        query = {**wish._asdict(), "source": source, "options": json.dumps(wish.options), "wait": False}
        given = {key: value for key, value in query.items() if value is not None}
        answer = self._connection.json("POST", "/v1/datasets", params=given, timeout=NO_READ_LIMIT, **request)
        stored = StoredDataset.model_validate(answer)
        with TransferBar("Importing", shown=self._progress and stored.state is ImportState.IMPORTING) as bar:
            while stored.state is ImportState.IMPORTING:
                bar.update(stored.done, stored.total)
                time.sleep(0.1)
                stored = self.dataset(stored.id)
        if stored.state is ImportState.FAILED:
            if stored.error_status == HTTPStatus.INSUFFICIENT_STORAGE:
                raise DiskFullError(stored.error)
            raise InputError(stored.error or "The import failed.", faults=stored.faults)
        return stored.model_copy(update={"name": answer["name"]})


def _name_of(path: Path) -> str:
    real = path.resolve()
    name = real.name if real.is_dir() else real.stem if stands_alone(real.name) else real.parent.name
    return name.encode(errors="replace").decode()[:200] or "data"


def _reason(error: NotFoundError | InputError) -> str:
    return str(error) if isinstance(error, NotFoundError) else "Check the path."

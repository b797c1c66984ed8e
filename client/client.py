"""The SDK's entry point."""

import os
import uuid
from pathlib import Path
from typing import Any, Self

import httpx

from cnntune.client.connection import NO_READ_LIMIT, Connection, segment
from cnntune.client.local import PrivateStack
from cnntune.client.owner import OwnerTransport
from cnntune.client.search import Search
from cnntune.client.specs import LocalSpec, SpecLike, load_spec
from cnntune.client.statuses import detail_for, status_from
from cnntune.client.storing import DataSender, ImportRequest, fetch_dataset
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.payloads import CheckReport, Health, SearchStatus, WorkerStatus

DEFAULT_URL = "http://localhost:8000"


class Client:
    """A connection to a cnntune server. Calls are tried again while the server is away, and a search is never submitted
    twice.

    Args:
        url: The server's address. The default is CNNTUNE_URL, or else http://localhost:8000.
        token: An API token. The default is CNNTUNE_TOKEN. A server that your own account started on this machine needs
            none.
        retry_seconds: For how long a call is tried again before it raises `UnavailableError`.
        progress: Whether uploads and `Search.wait` show their progress on standard error.
        transport: An HTTPX transport to send the requests through, in place of the default one.

    Raises:
        InputError: The address or the token is malformed.

    Example:
        >>> with Client() as client:
        ...     search = client.submit("pets.yaml").wait()
        ...     print(search.state)
        completed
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
        url = url or os.environ.get("CNNTUNE_URL") or DEFAULT_URL
        token = token or os.environ.get("CNNTUNE_TOKEN")
        self._connection = Connection(url, token, retry_seconds, transport)
        self._progress = progress
        self._sender = DataSender(self._connection, progress=progress)
        self._stack: PrivateStack | None = None

    @classmethod
    def local(
        cls, home: str | os.PathLike[str] | None = None, workers: int | None = None, *, progress: bool = True
    ) -> Self:
        """Starts a private stack in place of a server, for the length of the client's `with` block. Without a `home`,
        what it stored ends with it.

        Args:
            home: A folder in which searches and data sets are kept for later.
            workers: How many workers to start. The default is one for each GPU or core.
            progress: Whether uploads and `Search.wait` show their progress.

        Returns:
            A client of the new stack.

        Raises:
            SetupError: The stack cannot start, as when the `worker` extra is not installed.

        Example:
            >>> with Client.local(workers=2) as client:
            ...     client.submit("pets.yaml").wait().download("results")
        """
        if home is not None:
            home = Path(home).absolute()
        stack = PrivateStack(home, workers)
        # CNNTUNE_TOKEN is meant for some other server.
        client = cls(stack.url, progress=progress, transport=OwnerTransport())
        client._stack = stack
        client._connection.on_failure = stack.raise_if_failed
        return client

    @property
    def url(self) -> str:
        """The server's address.

        Example:
            >>> client.url
            'http://...'
        """
        return self._connection.url

    @property
    def dashboard(self) -> str:
        """The dashboard's address. For a private stack, it is a link that signs you in.

        Example:
            >>> print(client.dashboard)
            http://...
        """
        if self._stack:
            return self._stack.link
        return self.url

    def submit(self, spec: SpecLike | LocalSpec, *, dataset: Any = None, idempotency_key: str | None = None) -> Search:
        """Starts a search from a spec's path, a dict or a `SearchSpec`, and first uploads its data unless the server
        has it. `dataset` replaces the spec's source, and a folder is stored under its own name only if that name is
        free.

        Args:
            spec: The path of a YAML or JSON file, a dict or a `SearchSpec`. Paths in a file are relative to that file.
            dataset: Replaces the spec's source: a stored data set or its name, or anything that `upload_dataset` takes.
            idempotency_key: Any text. Submitting the same spec with the same key gives the first search again.

        Returns:
            A handle on the search, without waiting for any trial.

        Raises:
            InputError: The spec or the data is wrong. Its `faults` name each place.

        Example:
            >>> search = client.submit("pets.yaml")
            >>> search.wait().status().trial_count
            3
        """
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        if isinstance(dataset, str | os.PathLike | None):
            local = load_spec(spec, dataset=dataset)
            document = self.prepare(local)
        else:
            # Such data has no path that `Search.download` could write into best.yaml.
            local = None
            document = self.prepare(spec, dataset=dataset)
        # The server may first import photos at another size, and download weights.
        request: dict[str, Any] = {"json": document, "headers": headers, "timeout": NO_READ_LIMIT}
        answer = self._connection.json("POST", "/v1/searches?detail=brief", **request)
        return Search(
            self._connection, answer["id"], self._sender.store_for_scoring, progress=self._progress, spec=local
        )

    def check(self, spec: SpecLike | LocalSpec, *, dataset: Any = None) -> CheckReport:
        """Takes what `submit` does, validates the spec against its data, and describes its space and its models' sizes.
        It uploads the data, and trains nothing.

        Args:
            spec: The path of a YAML or JSON file, a dict or a `SearchSpec`.
            dataset: Replaces the spec's source, as in `submit`.

        Returns:
            The complete spec, its space, the data's description and any warnings.

        Raises:
            InputError: The spec or the data is wrong.

        Example:
            >>> client.check("pets.yaml").classes
            ['cat', 'dog']
        """
        document = self.prepare(spec, dataset=dataset)
        return CheckReport.model_validate(
            self._connection.json("POST", "/v1/searches/check", json=document, timeout=NO_READ_LIMIT)
        )

    def prepare(self, spec: SpecLike | LocalSpec, *, dataset: Any = None) -> dict[str, Any]:
        """Uploads and imports a spec's data, and returns the spec as the REST API takes it.

        Args:
            spec: The path of a YAML or JSON file, a dict or a `SearchSpec`.
            dataset: Replaces the spec's source, as in `submit`.

        Returns:
            The spec as a dict, which names stored data and attachments in place of local paths.

        Raises:
            InputError: The spec or the data is wrong.

        Example:
            >>> client.prepare("pets.yaml")["dataset"]["source"]
            'stored:...'
        """
        if isinstance(dataset, StoredDataset):
            dataset = f"stored:{dataset.id}"
        if isinstance(dataset, str | os.PathLike | None):
            local = load_spec(spec, dataset=dataset)
            data = local.data or local.spec.dataset.source
        else:
            # Data in memory has no source until it is stored, and a spec needs one.
            local = load_spec(spec, dataset="stored:arrays")
            data = dataset
        if self._stack:
            self._stack.register(local.existing_code())

        document = local.spec.document()
        for place, file in local.attachments.items():
            part, key = place.split(".")
            document[part][key] = self._sender.attach(file)
        section = local.spec.dataset
        if local.attachments:
            section = parse_spec(document).dataset
        options = section.import_options.given()
        if "search.continue_from" in local.attachments:
            # Otherwise the server would add this option, and import the data a second time.
            options["sides_from"] = document["search"]["continue_from"]

        stored = self._sender.store(data, ImportRequest(None, options, replace=False, view=True))
        document["dataset"]["source"] = f"stored:{stored.id}"
        is_given_by_name = not local.data and section.source.removeprefix("stored:") == stored.name
        if is_given_by_name and stored.names != (stored.name,):
            # A search is named after its data, and the id does not say which of several names was typed.
            document.setdefault("name", stored.name)
        return document

    def search(self, search_id: str) -> Search:
        """Gives a handle on an existing search, without asking the server.

        Args:
            search_id: The search's id, as in `Search.id` and `SearchStatus.id`.

        Returns:
            The handle. If there is no such search, its methods raise `NotFoundError`.

        Example:
            >>> client.search(search.id).status().name
            'pets'
        """
        return Search(self._connection, search_id, self._sender.store_for_scoring, progress=self._progress)

    def searches(self, *, brief: bool = False) -> list[SearchStatus]:
        """Lists the server's searches, newest first. With `brief`, each one's `test` holds only its scores.

        Args:
            brief: Whether to leave the confusion matrix, the class reports, the curves and the mistakes out of `test`.

        Returns:
            The status of each search.

        Example:
            >>> "pets" in [status.name for status in client.searches(brief=True)]
            True
        """
        items = self._connection.items("/v1/searches", detail=detail_for(brief=brief))
        return list(map(status_from, items))

    def upload_dataset(self, data: Any, name: str | None = None, **options: Any) -> StoredDataset:
        """Stores a data set from a path, `(x, y)`, Keras' `((x_train, y_train), (x_test, y_test))`, arrays by name, or
        a finite `tf.data.Dataset` or other iterable of batches, alone or as `{"train": ..., "val": ..., "test": ...}`.
        Batches are read once, so those with random augmentation are refused, and data that the server has is not sent
        again.

        A folder is uploaded whole, less hidden files, specs, code and results. A manifest brings the files that it
        names.

        Args:
            data: A path, arrays or batches, in one of the forms above.
            name: What specs can call the data set. The default for a path is its file's or folder's name. Any other
                data set that has the name loses it.
            **options: Import options, as in a spec's `dataset` section, such as `image_size=64`.

        Returns:
            The imported data set.

        Raises:
            InputError: The data cannot be read, or can be read in several ways: see the error's `choices`.
            DiskFullError: The server has no room for it.

        Example:
            >>> client.upload_dataset("pets").classes
            {'cat': 12, 'dog': 12}
        """
        return self._sender.store(data, ImportRequest(name, self._sender.import_options(options), replace=True))

    def dataset(self, name_or_id: str) -> StoredDataset:
        """Describes one stored data set.

        Args:
            name_or_id: One of its names, or its id.

        Returns:
            The data set.

        Raises:
            NotFoundError: There is no such data set.

        Example:
            >>> client.dataset("pets").samples
            24
        """
        return fetch_dataset(self._connection, name_or_id)

    def datasets(self) -> list[StoredDataset]:
        """Lists the stored data sets, newest first.

        Returns:
            The data sets, without their lists of skipped files.

        Example:
            >>> any("pets" in stored.names for stored in client.datasets())
            True
        """
        return [StoredDataset.model_validate(item) for item in self._connection.items("/v1/datasets")]

    def rename_dataset(self, name_or_id: str, name: str, *, replace: bool = False) -> StoredDataset:
        """Gives a stored data set another name.

        Args:
            name_or_id: One of its names, or its id.
            name: The new name.
            replace: Whether to take the name even if another data set has it.

        Returns:
            The renamed data set.

        Raises:
            NotFoundError: There is no such data set.
            ConflictError: Another data set has the name, and `replace` is false.

        Example:
            >>> client.rename_dataset("pets", "animals").names
            ('animals',)
        """
        path = f"/v1/datasets/{segment(name_or_id)}"
        renaming = {"name": name, "replace": replace}
        return StoredDataset.model_validate(self._connection.json("PATCH", path, json=renaming))

    def delete_dataset(self, name_or_id: str) -> None:
        """Deletes a data set that no search uses, with its files. Given one of a data set's several names, it deletes
        only that name.

        Args:
            name_or_id: One of its names, or its id.

        Raises:
            NotFoundError: There is no such data set.
            ConflictError: A search uses it.

        Example:
            >>> stored = client.upload_dataset("pets", name="spare")
            >>> client.delete_dataset("spare")
        """
        self._connection.json("DELETE", f"/v1/datasets/{segment(name_or_id)}")

    def workers(self) -> list[WorkerStatus]:
        """Lists the live workers, with what each is training.

        Returns:
            The status of each worker.

        Example:
            >>> len(client.workers())
            2
        """
        return [WorkerStatus.model_validate(item) for item in self._connection.items("/v1/workers")]

    def health(self) -> Health:
        """Asks whether the server's database, queue and disks work.

        Returns:
            A `status` of "ok" or "degraded", with the `problems`, the server's `version` and its number of `workers`.

        Raises:
            UnavailableError: The server or its database does not answer.

        Example:
            >>> client.health().status
            'ok'
        """
        return Health.model_validate(self._connection.json("GET", "/healthz"))

    def close(self) -> None:
        """Closes the connection, and stops a private stack. The end of a `with` block calls it.

        Example:
            >>> client = Client()
            >>> client.close()
        """
        self._connection.close()
        if self._stack:
            self._stack.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Runs imports in child processes, so that decoding users' files can neither slow the API nor crash it."""

import hashlib
import json
import logging
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cnntune.api.imports import resizing
from cnntune.dataset.packed import layout
from cnntune.models import datasets
from cnntune.models.database import Database
from cnntune.models.tables import DatasetRow
from cnntune.runtime import children
from cnntune.runtime.disk import is_disk_full, lack_of_room, no_room_message
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import ATTACHMENT, Store, attachment_folder, download, scratch, upload_key
from cnntune.spec.errors import UnavailableError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS
from cnntune.spec.states import ImportState

_AT_ONCE = 2
"""Imports that one API process runs together. Each uses every core, so more would only slow the others."""
_TIDYING_SECONDS = 600
"""The time between two looks for files that can be freed."""
_IDLE_SECONDS = 3600
"""How long a view or a refused upload is kept while nothing uses it."""

log = logging.getLogger(__name__)


class Importer:
    """Claims waiting imports from the database, and runs each in a child process that a thread watches."""

    def __init__(self, settings: Settings, database: Database, store: Store) -> None:
        self._settings = settings
        self._database = database
        self._store = store
        self._running: dict[DatasetRow, threading.Thread] = {}
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._tidied_at = float("-inf")

    def tend(self) -> None:
        """Renews the leases of this process's imports, and starts those that nobody runs."""
        with self._lock:
            self._running = {dataset: thread for dataset, thread in self._running.items() if thread.is_alive()}
            for dataset in self._running:
                self._update(dataset)
            free = _AT_ONCE - len(self._running)
            if self._closed:
                free = 0
            for dataset in datasets.claim_imports(self._database, self._settings.lease_seconds, free):
                self._running[dataset] = threading.Thread(target=self._run, args=(dataset,), daemon=True)
                self._running[dataset].start()
            if time.monotonic() - self._tidied_at > _TIDYING_SECONDS:
                self._tidied_at = time.monotonic()
                threading.Thread(target=self._tidy, daemon=True).start()

    def free(self, freed: datasets.Freed) -> None:
        """Deletes the packed sets, uploads and attachments that no data set needs any more."""
        uploads = [upload_key(content) for content in freed.contents if content.startswith("sha256:")]
        for key in (*freed.pack_keys, *uploads, *map(attachment_folder, freed.attachments)):
            self._store.delete(key)

    def close(self) -> None:
        """Kills the running imports, which are then left for another process to take."""
        self._closed = True
        for process in list(self._processes):
            _kill_group(process)
        for thread in list(self._running.values()):
            thread.join(5)

    def _update(self, dataset: DatasetRow, **values: object) -> bool:
        """Renews the import's lease and sets these values. False if the import is no longer this process's."""
        return datasets.update_import(self._database, dataset, self._settings.lease_seconds, **values)

    def _tidy(self) -> None:
        try:
            self.free(datasets.release_idle(self._database, _IDLE_SECONDS))
        except (UnavailableError, OSError) as error:
            log.warning("Unused views and refused uploads could not be freed: %s", error)

    def _run(self, dataset: DatasetRow) -> None:
        with suppress(UnavailableError):
            try:
                with scratch(self._store) as folder:
                    folder.mkdir()
                    key = f"packs/{dataset.id}-{folder.name[:8]}"
                    if self._resize(dataset, key, folder):
                        return
                    outcome = self._pack(dataset, folder)
                    if "info" in outcome:
                        self._store.put(key, folder / "pack")
                        self._keep(dataset, outcome["info"], key)
                        return
                    # A process that writes to a mapped file on a full disk is killed, and cannot say why.
                    disk_full = outcome.get("disk_full") or lack_of_room(folder)
            except OSError as error:
                outcome = _failure(f"The import failed: {error}")
                disk_full = is_disk_full(error)
            # Only now, with the draft deleted, is there room to record the failure.
            if disk_full:
                outcome = _failure(f"{no_room_message(self._store.scratch_folder.parent)} Then import it again.")
                outcome["disk_full"] = True
            self._give_up(dataset, outcome)

    def _resize(self, dataset: DatasetRow, key: str, folder: Path) -> bool:
        """Makes the packed set from one of the same pictures at another size. False if there is none that serves."""
        for sibling in datasets.siblings(self._database, dataset):
            if info := resizing.resized(self._store, dataset, sibling, self._settings.limits):
                # The sibling may be deleted meanwhile, or the store unable to copy. An import needs neither.
                with suppress(OSError):
                    resizing.share_files(self._store, sibling, info, key, folder)
                    # A row gives up its packed set before the files go, so if it still has it, none was missing.
                    if sibling.pack_key in {each.pack_key for each in datasets.siblings(self._database, dataset)}:
                        self._keep(dataset, info.model_dump(mode="json"), key)
                        return True
                    self._store.delete(key)
        return False

    def _pack(self, dataset: DatasetRow, folder: Path) -> dict[str, Any]:
        """Runs the child, and returns its last message: `info` or `faults`. Empty if it ended without one."""
        source = self._source(dataset, folder)
        arguments = {
            "source": source,
            "options": self._with_attachments(dataset.options, folder),
            "limits": self._settings.limits.model_dump(),
            "destination": str(folder / "pack"),
            "sibling": self._sibling(dataset, folder / "sibling"),
        }
        process = children.start_module(
            "cnntune.api.imports.process",
            json.dumps(arguments),
            stdout=subprocess.PIPE,
            start_new_session=True,
            env={**os.environ, "TMPDIR": str(folder)},
        )
        self._processes.add(process)
        try:
            if dataset.content.startswith("sha256:") and not _has_hash(Path(source), dataset.content):
                self._store.delete(upload_key(dataset.content))
                return _failure("The server's copy of the upload is damaged or gone. Upload the data again.")
            for message in map(json.loads, process.stdout or ()):
                if "done" not in message:
                    return dict(message)
                with suppress(UnavailableError):
                    if not self._update(dataset, **message):
                        break
            return {}
        finally:
            _kill_group(process)
            children.stop(process, patience=2)
            self._processes.discard(process)
            if process.stdout:
                process.stdout.close()

    def _source(self, dataset: DatasetRow, folder: Path) -> str:
        """What the child reads: `builtin:NAME`, or a local path, to which an upload is fetched if need be."""
        if not dataset.content.startswith("sha256:"):
            return dataset.path or dataset.content
        key = upload_key(dataset.content)
        if in_place := self._store.local_path(key):
            return str(in_place)
        download(self._store, key, folder / "upload")
        return str(folder / "upload")

    def _with_attachments(self, options: dict[str, Any], folder: Path) -> dict[str, Any]:
        """The options with the paths of local copies in place of their attachments' hashes."""
        copies = {key: folder / key for key in ATTACHED_OPTIONS if options.get(key)}
        for key, copy in copies.items():
            download(self._store, f"{attachment_folder(options[key])}/{ATTACHMENT}", copy)
        return options | {key: str(copy) for key, copy in copies.items()}

    def _sibling(self, dataset: DatasetRow, copy: Path) -> str | None:
        """A copy of what decides the split of the same data at another picture size, if that is stored."""
        if not (siblings := datasets.siblings(self._database, dataset)):
            return None
        copy.mkdir()
        try:
            keys = {key.rpartition("/")[2]: key for key in self._store.keys(str(siblings[0].pack_key))}
            for name in keys.keys() & set(layout.ARRANGEMENT_FILES):
                download(self._store, keys[name], copy / name)
        except FileNotFoundError:
            return None
        if not {layout.INFO, layout.SPLIT, layout.SOURCES} <= keys.keys():
            return None
        return str(copy)

    def _keep(self, dataset: DatasetRow, info: dict[str, Any], key: str) -> None:
        if not self._update(dataset, state=ImportState.READY, info=info, pack_key=key):
            # The data set was deleted meanwhile, or another process has taken its import over.
            self._store.delete(key)
        elif dataset.pack_key:
            # This import replaces a damaged packed set.
            self._store.delete(dataset.pack_key)

    def _give_up(self, dataset: DatasetRow, failure: dict[str, Any]) -> None:
        if failure:
            self._update(dataset, state=ImportState.FAILED, error=failure)
        elif self._closed:
            # Being stopped on purpose does not count against the import.
            datasets.update_import(self._database, dataset, lease_seconds=0, attempt=dataset.attempt - 1)
        else:
            log.warning("An import ended without an answer, and will be tried again.", extra={"dataset": dataset.id})
            datasets.update_import(self._database, dataset, lease_seconds=0)


def _failure(message: str) -> dict[str, Any]:
    return {"faults": [{"field": "", "message": message}]}


def _has_hash(upload: Path, content: str) -> bool:
    with suppress(FileNotFoundError), upload.open("rb") as file:
        return content == f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return False


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)

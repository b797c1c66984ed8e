"""Watches the disks that this worker found full, so that their searches go on once there is room."""

import shutil
from contextlib import suppress

from cnntune.models import obstacles
from cnntune.models.database import Database
from cnntune.models.recovery import JobFailure
from cnntune.spec.errors import NotFoundError

_LEAST_GAIN_BYTES = 256 << 10
"""A disk must gain this much room before its search is tried again."""


class FullDisks:
    """For each search that met a full disk on this worker: a folder on that disk, and its free bytes then."""

    def __init__(self, database: Database, worker_id: str) -> None:
        self._database = database
        self._worker_id = worker_id
        self._by_search: dict[str, tuple[str, int]] = {}

    def note(self, search_id: str, failure: JobFailure | None) -> None:
        if failure and failure.full_folder:
            self._by_search[search_id] = failure.full_folder, failure.free_bytes

    def look(self) -> None:
        """Lifts the obstacles of disks that have gained room. How much a search needs is not known."""
        for search_id, (folder, free_then) in list(self._by_search.items()):
            if shutil.disk_usage(folder).free >= free_then + _LEAST_GAIN_BYTES:
                with suppress(NotFoundError):
                    obstacles.lift(self._database, search_id, self._worker_id)
                self._by_search.pop(search_id, None)

"""What every route works with."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from cnntune.api.imports.importer import Importer
from cnntune.models import scheduling
from cnntune.models.database import Database
from cnntune.runtime.disk import lack_of_room
from cnntune.runtime.model_process import ModelProcess
from cnntune.runtime.pack_cache import PackCache
from cnntune.runtime.queue import open_queue
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import open_store

Result = TypeVar("Result")

_CONNECTIONS = 8
"""To the database. More would serve more requests at once, and leave a server fewer for its workers."""
_POLL_THREADS = 2
"""On many threads, short reads would spend most of their time handing over the GIL."""
_DISK_PROBE_SECONDS = 1.0
"""For how long a look at the disks' free space is reused."""
# A wait begins with short pauses, so that quick work is answered quickly, and slows down to spare the database.
_FIRST_PAUSE_SECONDS = 0.02
_PAUSE_GROWTH = 1.1
_LONGEST_PAUSE_SECONDS = 0.5


class Service:
    """One API process's settings, database, store, queue and child processes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database, _CONNECTIONS)
        self.store = open_store(settings)
        self.packs = PackCache(self.store, settings)
        self.queue = open_queue(settings, lambda: scheduling.queued_jobs(self.database, settings.pool))
        self.importer = Importer(settings, self.database, self.store)
        self.models = ModelProcess()
        self._poll_threads = CapacityLimiter(_POLL_THREADS)
        self._disks_probed_at = float("-inf")
        self._full_disk: str | None = None

    async def run_short_read(self, read: Callable[[], Result]) -> Result:
        """Runs a short, frequent read, such as a poll, on one of the few threads that are kept for those."""
        return await to_thread.run_sync(read, limiter=self._poll_threads)

    def lack_of_room(self) -> str | None:
        """Says which folder's disk is full, if any is."""
        if time.monotonic() - self._disks_probed_at > _DISK_PROBE_SECONDS:
            home = self.settings.home
            folders = home, self.store.scratch_folder.parent, home / "cache", home / "cache" / "features"
            probed_at = time.monotonic()
            self._full_disk = lack_of_room(*folders)
            self._disks_probed_at = probed_at
        return self._full_disk

    def refill(self, *, give_way_after: float | None = None) -> None:
        """Makes a job for each free worker, and queues it."""
        self.queue.push(scheduling.refill(self.database, self.settings.pool, give_way_after=give_way_after))


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def poll(look: Callable[[], Result | None]) -> Result:
    """Calls `look` until it gives something other than None, without holding a thread in between."""
    pause = _FIRST_PAUSE_SECONDS
    while (found := await run_in_threadpool(look)) is None:
        await asyncio.sleep(pause)
        pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE_SECONDS)
    return found

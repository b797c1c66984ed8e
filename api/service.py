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
_POLL_THREADS = 2
_DISK_PROBE_SECONDS = 1.0


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database, _CONNECTIONS)
        self.store = open_store(settings)
        self.packs = PackCache(self.store, settings)
        self.queue = open_queue(settings, lambda: scheduling.queued_jobs(self.database, settings.pool))
        self.importer = Importer(settings, self.database, self.store)
        self.models = ModelProcess()
        self._poll_threads = CapacityLimiter(_POLL_THREADS)
        self._disk_probe: tuple[float, str | None] = (float("-inf"), None)

    async def briefly(self, read: Callable[[], Result]) -> Result:
        """For short, frequent reads. On many threads they would spend most of their time handing over the GIL."""
        return await to_thread.run_sync(read, limiter=self._poll_threads)

    def lack_of_room(self) -> str | None:
        """Says which folder's disk is full, if any is."""
        if time.monotonic() - self._disk_probe[0] > _DISK_PROBE_SECONDS:
            home = self.settings.home
            folders = home, self.store.scratch_folder.parent, home / "cache", home / "cache" / "features"
            self._disk_probe = time.monotonic(), lack_of_room(*folders)
        return self._disk_probe[1]

    def refill(self, *, give_way_after: float | None = None) -> None:
        self.queue.push(scheduling.refill(self.database, self.settings.pool, give_way_after=give_way_after))


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def poll(look: Callable[[], Result | None]) -> Result:
    """Waits for an answer without holding a thread."""
    pause = 0.02
    while (found := await run_in_threadpool(look)) is None:
        await asyncio.sleep(pause)
        pause = min(pause * 1.1, 0.5)
    return found

"""Health, workers, metrics and the spec's schema."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response

from cnntune.api.service import TheService
from cnntune.models import listings, workers
from cnntune.models.database import now
from cnntune.runtime.model_process import available_formats
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.text.schema import spec_schema
from cnntune.spec.wire.payloads import Access, Health, Page, WorkerStatus

router = APIRouter(tags=["operations"])

VERSION = version("cnntune")
_MISSED_HEARTBEATS = 2.5


@router.get("/healthz")
def get_health(request: Request, service: TheService) -> Health:
    """503 without the database. Without the queue, or with a full disk, it is `degraded` and says why."""
    with service.database.read() as session:
        count = len(workers.alive(session, service.settings.pool, now(session)))
    reachable = service.queue.is_reachable()
    problems = []
    if full_disk := service.lack_of_room():
        problems.append(full_disk if request.state.role else "A disk is full. Ask with a token to learn which.")
    if not reachable:
        problems.append("The queue does not answer, or refuses jobs.")
    return Health(
        status="degraded" if problems else "ok",
        problems=problems,
        version=VERSION,
        queue=service.queue.name,
        queue_reachable=reachable,
        database=service.database.kind,
        workers=count,
    )


@router.get("/v1/access")
def get_access(request: Request) -> Access:
    """What the request's token may do, and the formats that models come in besides `.keras`."""
    return Access(role=request.state.role, model_formats=available_formats())


@router.get("/v1/workers")
def list_workers(service: TheService) -> Page[WorkerStatus]:
    with service.database.read() as session:
        heard_since = now(session) - _MISSED_HEARTBEATS * service.settings.heartbeat_seconds
        rows = listings.workers_at_work(session)
    statuses = [
        {
            **vars(worker),
            "device": worker.device or "",
            "state": "busy" if search_id else "idle" if worker.device else "starting",
            "silent": worker.seen_at < heard_since,
            "search_id": search_id,
            "trial": number,
            "samples_per_second": progress["samples_per_second"]
            if progress and worker.seen_at >= heard_since
            else None,
        }
        for worker, search_id, number, progress in rows
    ]
    return Page(items=[WorkerStatus.model_validate(status) for status in statuses])


@router.get("/metrics", response_class=Response)
def get_metrics(service: TheService) -> Response:
    """For Prometheus. Read from the database, so every API process gives the same answer."""
    from cnntune.api.metrics import CONTENT_TYPE, exposition

    return Response(exposition(service, list_workers(service).items), media_type=CONTENT_TYPE)


@router.get("/v1/spec/schema.json")
def get_spec_schema() -> dict[str, Any]:
    """The spec's JSON Schema, for editors."""
    return spec_schema()


@router.get("/v1/spec/import-options.json")
def get_import_options_schema() -> dict[str, Any]:
    """The JSON Schema of a data set's `options`, from which the dashboard makes its form."""
    return ImportOptions.model_json_schema()

"""Health, workers, metrics and the spec's schema."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response

from cnntune.api.service import TheService
from cnntune.models import listings, workers
from cnntune.models.database import now
from cnntune.models.tables import WorkerRow
from cnntune.runtime.model_process import available_formats
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.text.schema import spec_schema
from cnntune.spec.wire.payloads import Access, Health, Page, WorkerStatus

router = APIRouter(tags=["operations"])

VERSION = version("cnntune")
_MISSED_HEARTBEATS = 2.5
"""A worker counts as silent after this many. Fewer would also mark one whose heartbeat is merely late."""


@router.get("/healthz")
def get_health(request: Request, service: TheService) -> Health:
    """Tells whether the server works, and needs no token. It answers 503 without the database, and `degraded` without
    the queue or with a full disk.
    """
    with service.database.read() as session:
        count = workers.count_alive(session, service.settings.pool, now(session))
    reachable = service.queue.is_reachable()
    problems = []
    if full_disk := service.lack_of_room():
        if request.state.role is None:
            full_disk = "A disk is full. Ask with a token to learn which."
        problems.append(full_disk)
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
    """Gives the role of the request's token, and the formats that the server converts models to."""
    return Access(role=request.state.role, model_formats=available_formats())


@router.get("/v1/workers")
def list_workers(service: TheService) -> Page[WorkerStatus]:
    """Lists the live workers, with each one's device, trial and speed."""
    with service.database.read() as session:
        heard_since = now(session) - _MISSED_HEARTBEATS * service.settings.heartbeat_seconds
        rows = listings.workers_at_work(session)
    statuses = []
    for worker, search_id, number, progress in rows:
        is_silent = worker.seen_at < heard_since
        fields = {
            **vars(worker),
            "device": worker.device or "",
            "state": _worker_state(worker, search_id),
            "silent": is_silent,
            "search_id": search_id,
            "trial": number,
            "samples_per_second": None,
        }
        if progress and not is_silent:
            fields["samples_per_second"] = progress["samples_per_second"]
        statuses.append(WorkerStatus.model_validate(fields))
    return Page(items=statuses)


@router.get("/metrics", response_class=Response)
def get_metrics(service: TheService) -> Response:
    """Gives the gauges for Prometheus. They are read from the database, so every API process gives the same answer."""
    from cnntune.api.metrics import CONTENT_TYPE, exposition

    return Response(exposition(service, list_workers(service).items), media_type=CONTENT_TYPE)


@router.get("/v1/spec/schema.json")
def get_spec_schema() -> dict[str, Any]:
    """Gives the JSON Schema of a spec, for editors."""
    return spec_schema()


@router.get("/v1/spec/import-options.json")
def get_import_options_schema() -> dict[str, Any]:
    """Gives the JSON Schema of a data set's import options."""
    return ImportOptions.model_json_schema()


def _worker_state(worker: WorkerRow, search_id: str | None) -> str:
    if search_id:
        return "busy"
    # A worker names its device once it has loaded TensorFlow.
    if worker.device:
        return "idle"
    return "starting"

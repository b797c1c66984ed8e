"""Health, workers, metrics and the spec's schema."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import and_, select

from cnntune.api.service import TheService
from cnntune.models import workers
from cnntune.models.database import now
from cnntune.models.tables import JobRow, TrialRow, WorkerRow
from cnntune.spec.text.schema import spec_schema
from cnntune.spec.wire.payloads import Health, Page, WorkerStatus

router = APIRouter(tags=["operations"])

VERSION = version("cnntune")


@router.get("/healthz")
def get_health(service: TheService) -> Health:
    """503 without the database. Without the queue the API still takes searches, and is `degraded`."""
    with service.database.read() as session:
        count = len(workers.alive(session, service.settings.pool, now(session)))
    reachable = service.queue.is_reachable()
    return Health(
        status="ok" if reachable else "degraded",
        version=VERSION,
        queue=service.queue.name,
        queue_reachable=reachable,
        database=service.database.kind,
        workers=count,
    )


@router.get("/v1/workers")
def list_workers(service: TheService) -> Page[WorkerStatus]:
    same_trial = and_(TrialRow.search_id == JobRow.search_id, TrialRow.number == JobRow.trial_number)
    query = (
        select(WorkerRow, JobRow.search_id, JobRow.trial_number, TrialRow.progress)
        .outerjoin(JobRow, JobRow.worker_id == WorkerRow.id)
        .outerjoin(TrialRow, same_trial)
        .order_by(WorkerRow.started_at)
    )
    with service.database.read() as session:
        rows = session.execute(query.where(WorkerRow.lease_until > now(session))).all()
    statuses = [
        {
            **vars(worker),
            "device": worker.device or "",
            "state": "busy" if search_id else "idle" if worker.device else "starting",
            "search_id": search_id,
            "trial": number,
            "samples_per_second": progress and progress["samples_per_second"],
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

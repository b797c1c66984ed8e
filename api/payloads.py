"""Rows as payloads."""

from collections.abc import Callable, Sequence

from sqlalchemy.orm import Session

from cnntune.api.imports.sources import import_error
from cnntune.models import dataset_names, obstacles, workers
from cnntune.models.database import now
from cnntune.models.locked import seconds_used
from cnntune.models.queries import epochs_of
from cnntune.models.tables import DatasetRow, Json, SearchRow, TrialRow, WorkerRow
from cnntune.spec.noise import margin
from cnntune.spec.sections.search import SearchOptions
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.http_errors import status_of
from cnntune.spec.wire.payloads import SearchStatus, Trial


def dataset_payloads(session: Session, datasets: Sequence[DatasetRow], *omitted: str) -> list[StoredDataset]:
    """`omitted` are fields that may be long."""
    names, payloads = dataset_names.of(session, datasets), []
    for dataset in datasets:
        info, failure = dataset.info or {}, dataset.error and import_error(dataset.error)
        failure_faults = dataset.error and dataset.error["faults"]
        fields = {**info, **vars(dataset), "names": names[dataset.id], "class_count": len(info.get("classes", ()))}
        fields |= {"name": dataset_names.title(session, dataset), "listed": dataset.owner_id is None}
        if failure:
            fields |= {"error": str(failure), "error_status": status_of(failure), "faults": failure_faults}
        payloads.append(StoredDataset.model_validate({key: fields[key] for key in fields if key not in omitted}))
    return payloads


def search_payloads(
    session: Session, searches: Sequence[SearchRow], lack_of_room: Callable[[], str | None]
) -> list[SearchStatus]:
    """With only the summary of each one's test results."""
    at = now(session)
    stalled = {search.pool for search in searches if search.active and "running" not in search.trial_states}
    alive = {pool: workers.alive(session, pool, at) for pool in stalled}
    return [
        SearchStatus.model_validate(
            {
                **vars(search),
                "stop_reason": search.stop_reason if search.state.ended else None,
                # On a full disk, nobody may be able to write that to the database.
                "waiting_for": (search.active and lack_of_room()) or _waiting_for(search, alive.get(search.pool)),
                "maximize": search.maximize,
                "trial_count": search.trial_count,
                "seconds": seconds_used(search, at),
                **_evaluation(search),
                "delivery": search.delivery if search.exported == search.best else None,
                "margin": search.best and margin(search.objective, search.best.score, search.samples),
            }
        )
        for search in searches
    ]


def trial_payloads(session: Session, trials: Sequence[TrialRow], *, with_epochs: bool = True) -> list[Trial]:
    epochs = epochs_of(session, trials) if with_epochs else {}
    return [
        Trial.model_validate(
            {
                **vars(trial),
                "epochs": epochs.get(trial.number, []),
                "has_model": bool(trial.weights_key) and trial.score is not None,
            }
        )
        for trial in trials
    ]


def _evaluation(search: SearchRow) -> dict[str, Json | None]:
    """It goes under the name of the split that it was made on."""
    summary = search.test if search.exported == search.best else None
    return {"test": None, (summary or {}).get("split", "test"): summary}


def _waiting_for(search: SearchRow, alive: list[WorkerRow] | None) -> str | None:
    if alive is None or not search.active:
        return None
    if not alive:
        return "No worker is running. Start one with `cnntune worker`."
    if search.require_gpu and not any(worker.gpu for worker in alive):
        return "This search requires a GPU, and no worker has one. Start one with `cnntune worker --gpu 0`."
    if not any(worker.device for worker in alive):
        return "The workers are loading TensorFlow."
    is_refitting = search.stop_reason and search.best and SearchOptions(**search.spec.get("search", {})).refits
    return obstacles.waiting_for(search, alive) or ("Training the winner on all the data." if is_refitting else None)

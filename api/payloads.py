"""Turns the database's rows into the payloads that the API sends."""

from collections.abc import Callable, Sequence

from sqlalchemy.orm import Session

from cnntune.api.imports.sources import import_error
from cnntune.models import dataset_names, obstacles, workers
from cnntune.models.locked import seconds_used
from cnntune.models.queries import epochs_of
from cnntune.models.tables import DatasetRow, Json, SearchRow, TrialRow, WorkerRow
from cnntune.spec.noise import margin
from cnntune.spec.sections.search import SearchOptions
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.http_errors import status_of
from cnntune.spec.wire.payloads import SearchStatus, Trial


def dataset_payloads(session: Session, datasets: Sequence[DatasetRow], *omitted: str) -> list[StoredDataset]:
    """Describes data sets. The `omitted` fields, which may be long, are left empty."""
    names = dataset_names.of(session, datasets)
    payloads = []
    for dataset in datasets:
        info = dataset.info or {}
        fields = {
            **info,
            **vars(dataset),
            "name": dataset_names.title(session, dataset),
            "names": names[dataset.id],
            "listed": dataset.owner_id is None,
            "class_count": len(info.get("classes", ())),
        }
        if dataset.error:
            failure = import_error(dataset.error)
            fields |= {"error": str(failure), "error_status": status_of(failure), "faults": dataset.error["faults"]}
        payloads.append(StoredDataset.model_validate({key: fields[key] for key in fields if key not in omitted}))
    return payloads


def search_payloads(
    session: Session, searches: Sequence[SearchRow], at: float, lack_of_room: Callable[[], str | None]
) -> list[SearchStatus]:
    """Describes searches at the time `at`, with only the scores of each one's test results."""
    stalled = {search.pool for search in searches if search.active and "running" not in search.trial_states}
    alive = {pool: workers.alive(session, pool, at) for pool in stalled}
    statuses = []
    for search in searches:
        fields = {
            **vars(search),
            "waiting_for": _waiting_for(search, alive.get(search.pool), lack_of_room),
            "maximize": search.maximize,
            "trial_count": search.trial_count,
            "seconds": seconds_used(search, at),
            **_delivered(search),
            "margin": search.best and margin(search.objective, search.best.score, search.samples),
        }
        if not search.state.ended:
            fields["stop_reason"] = None
        statuses.append(SearchStatus.model_validate(fields))
    return statuses


def trial_payloads(session: Session, trials: Sequence[TrialRow], *, with_epochs: bool = True) -> list[Trial]:
    epochs = {}
    if with_epochs:
        epochs = epochs_of(session, trials)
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


def _delivered(search: SearchRow) -> dict[str, Json | None]:
    """The fields about the exported model. They are empty unless that model is the present best one."""
    fields: dict[str, Json | None] = {"delivery": None, "test": None}
    if search.exported == search.best:
        fields["delivery"] = search.delivery
        # The report goes under `test` or `validation`: the side that it was made on.
        fields[(search.test or {}).get("split", "test")] = search.test
    return fields


def _waiting_for(
    search: SearchRow, alive: list[WorkerRow] | None, lack_of_room: Callable[[], str | None]
) -> str | None:
    """Why an active search is not training. `alive` is None if no search of its pool is held up."""
    if not search.active:
        return None
    # The API looks for a full disk itself, since a worker may be unable to write that to the database.
    if full_disk := lack_of_room():
        return full_disk
    if alive is None:
        return None
    if not alive:
        return "No worker is running. Start one with `cnntune worker`."
    if search.require_gpu and not any(worker.gpu for worker in alive):
        return "This search requires a GPU, and no worker has one. Start one with `cnntune worker --gpu 0`."
    if not any(worker.device for worker in alive):
        return "The workers are loading TensorFlow."
    is_refitting = search.stop_reason and search.best and SearchOptions(**search.spec.get("search", {})).refits
    if obstacle := obstacles.waiting_for(search, alive):
        return obstacle
    if is_refitting:
        return "Training the winner on all the data."
    return None

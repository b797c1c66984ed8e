"""A data set's life: registered, imported under a lease, named and deleted."""

import hashlib

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from cnntune.models.database import Database, now, take_turn
from cnntune.models.tables import DatasetNameRow, DatasetRow, Json, SearchRow
from cnntune.spec.errors import ConflictError, NotFoundError, suggest
from cnntune.spec.language.space import point_key
from cnntune.spec.states import ImportState

MAX_ATTEMPTS = 3


def find(session: Session, reference: str) -> DatasetRow:
    """By id or by name."""
    named = session.get(DatasetNameRow, reference)
    dataset = session.get(DatasetRow, reference) or (named and session.get(DatasetRow, named.dataset_id))
    if not dataset:
        names = session.scalars(select(DatasetNameRow.name).limit(200))
        raise NotFoundError(f"No data set is stored as {reference!r}. {suggest(reference, names)}")
    return dataset


def holding(session: Session, content: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.content == content).limit(1))


def register(database: Database, content: str, options: Json, name: str, path: str | None = None) -> DatasetRow:
    """The data set with this content and these options. A new or failed one is left waiting for its import."""
    # It starts with a letter, so that YAML never takes it for a number.
    dataset_id = "d" + hashlib.sha256(point_key({"content": content, "options": options}).encode()).hexdigest()[:15]
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = session.get(DatasetRow, dataset_id)
        if dataset is None:
            dataset = DatasetRow(id=dataset_id, name=name, content=content, options=options, created_at=now(session))
            session.add(dataset)
        if dataset.state in (None, ImportState.FAILED):
            dataset.state, dataset.path, dataset.error = ImportState.IMPORTING, path, None
            dataset.attempt, dataset.lease_until = 0, 0.0
        return dataset


def give_name(database: Database, dataset_id: str, name: str, *, replace: bool = True) -> None:
    """The name leaves its former data set only once this one is ready, so a refused upload takes nothing away."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, dataset_id)
        dataset.name = name
        if session.get(DatasetNameRow, name) is None or (replace and dataset.state is ImportState.READY):
            session.merge(DatasetNameRow(name=name, dataset_id=dataset_id))
        elif replace:
            dataset.wanted_name = name


def claim_imports(database: Database, lease_seconds: float, most: int) -> list[DatasetRow]:
    """Claims imports that nobody is running."""
    with database.read() as session:
        due = (DatasetRow.state == ImportState.IMPORTING, DatasetRow.lease_until < now(session))
        if most <= 0 or session.scalar(select(DatasetRow.id).where(*due).limit(1)) is None:
            return []
    with database.write() as session:
        at = now(session)
        unclaimed = select(DatasetRow).where(*due).order_by(DatasetRow.created_at).limit(most).with_for_update()
        claimed = list(session.scalars(unclaimed))
        for dataset in claimed:
            dataset.attempt, dataset.lease_until = dataset.attempt + 1, at + lease_seconds
            if dataset.attempt > MAX_ATTEMPTS:
                message = f"The import was killed {MAX_ATTEMPTS} times. Is the server short of memory or disk?"
                dataset.state, dataset.error = ImportState.FAILED, {"faults": [{"field": "", "message": message}]}
        return [dataset for dataset in claimed if dataset.state is ImportState.IMPORTING]


def update_import(database: Database, claimed: DatasetRow, lease_seconds: float, **values: object) -> bool:
    """Renews the lease and sets the values. False if the import is no longer this attempt's."""
    with database.write() as session:
        take_turn(session, "datasets")
        own = update(DatasetRow).where(
            DatasetRow.id == claimed.id,
            DatasetRow.attempt == claimed.attempt,
            DatasetRow.state == ImportState.IMPORTING,
        )
        renewed = own.values(lease_until=now(session) + lease_seconds, **values).returning(DatasetRow)
        dataset = session.scalar(renewed)
        if dataset and dataset.state is ImportState.READY and dataset.wanted_name:
            session.merge(DatasetNameRow(name=dataset.wanted_name, dataset_id=dataset.id))
        return dataset is not None


def remove(database: Database, reference: str) -> tuple[list[DatasetRow], bool]:
    """Deletes it, and the nameless forms of its content that specs with other options have made.

    Returns the deleted rows, and whether another data set still needs their content.
    """
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, reference)
        named = select(DatasetNameRow.dataset_id)
        goes = DatasetRow.id == dataset.id
        if session.scalar(named.where(DatasetNameRow.dataset_id == dataset.id).limit(1)):
            goes |= (DatasetRow.content == dataset.content) & DatasetRow.id.not_in(named)
        rows = list(session.scalars(select(DatasetRow).where(goes).with_for_update()))
        users = session.scalar(select(func.count()).where(SearchRow.dataset_id.in_([row.id for row in rows])))
        if users:
            raise ConflictError(f"This data set is in use by {users} search(es). Delete those first.")
        for row in rows:
            session.delete(row)
        return rows, holding(session, dataset.content) is not None

"""A data set's life: registered, imported under a lease and deleted.

An upload is bytes under their hash. A data set is an upload read with some options, which a user asked for and sees.
A view is the same, made for a spec and never listed. A name leads to one data set, and moves only when asked to.
"""

import hashlib

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from cnntune.models import dataset_names
from cnntune.models.database import Database, now, take_turn
from cnntune.models.dataset_names import find
from cnntune.models.tables import DatasetRow, Json, SearchRow
from cnntune.spec.errors import ConflictError
from cnntune.spec.language.space import point_key
from cnntune.spec.sections.dataset import READER_VERSION
from cnntune.spec.states import ImportState

MAX_ATTEMPTS = 3
_NAMED_SEARCHES = 5


def holding(session: Session, content: str) -> DatasetRow | None:
    """A data set or, failing that, a view with this content."""
    holders = select(DatasetRow).where(DatasetRow.content == content)
    return session.scalar(holders.order_by(DatasetRow.listed.desc(), DatasetRow.created_at).limit(1))


def register(
    database: Database, content: str, options: Json, name: str, path: str | None = None, *, listed: bool = True
) -> DatasetRow:
    """The data set or view with this content and these options. One with no pack is left waiting for its import."""
    # What an earlier version made of the same files is another data set. Built-in data has always been read alike.
    reader = {} if content.startswith("builtin:") else {"reader": READER_VERSION}
    # It starts with a letter, so that YAML never takes it for a number.
    identity = point_key({"content": content, "options": options, **reader})
    dataset_id = "d" + hashlib.sha256(identity.encode()).hexdigest()[:15]
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = session.get(DatasetRow, dataset_id)
        if dataset is None:
            dataset = DatasetRow(id=dataset_id, name=name, content=content, options=options, listed=False)
            dataset.created_at = now(session)
        _take_up(session, dataset, path, listed=listed)
        session.add(dataset)
        return dataset


def take_up(database: Database, dataset_id: str, *, listed: bool) -> DatasetRow:
    """As `register`, for one that is asked for as it is stored."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, dataset_id)
        _take_up(session, dataset, dataset.path, listed=listed)
        return dataset


def list_unless_held(database: Database, dataset_id: str) -> None:
    """Makes a view a data set if its content has none, so that users have something to see and to delete."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, dataset_id)
        dataset.listed = dataset.listed or not _others_listed(session, dataset)


def import_again(database: Database, damaged: DatasetRow) -> bool:
    """For a pack that is lost or cut short. False if it might now come out otherwise than its searches know it."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, damaged.id)
        older = dataset.reader != READER_VERSION and not dataset.content.startswith("builtin:")
        if (older or dataset.content.startswith("files:")) and _searches_on(session, [dataset]):
            return False
        if dataset.state is ImportState.READY and dataset.pack_key == damaged.pack_key:
            _await_import(dataset)
        return True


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
            dataset_names.bind(session, dataset, dataset.wanted_name)
        return dataset is not None


def remove(database: Database, reference: str) -> tuple[list[DatasetRow], bool]:
    """Deletes the data set, and with its content's last data set the views. One of several names goes by itself.

    Returns the deleted rows, and whether their content is still needed.
    """
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, reference)
        if reference != dataset.id and dataset_names.drop_if_spare(session, dataset, reference):
            return [], True
        last = dataset.listed and not _others_listed(session, dataset)
        goes = DatasetRow.content == dataset.content if last else DatasetRow.id == dataset.id
        rows = list(session.scalars(select(DatasetRow).where(goes).with_for_update()))
        if users := _searches_on(session, rows):
            more = " and others" if len(users) > _NAMED_SEARCHES else ""
            raise ConflictError(
                f"This data set is in use by {', '.join(users[:_NAMED_SEARCHES])}{more}. "
                f"Delete {'that search' if len(users) == 1 else 'those searches'} first."
            )
        for row in rows:
            session.delete(row)
        return rows, holding(session, dataset.content) is not None


def release_idle_views(database: Database, idle_seconds: float) -> list[str]:
    """Forgets the packs of views that no search uses, and returns their keys. A spec that names one packs it again."""
    with database.write() as session:
        take_turn(session, "datasets")
        idle = select(DatasetRow).where(
            DatasetRow.listed.is_(False),
            DatasetRow.state == ImportState.READY,
            DatasetRow.pack_key.is_not(None),
            DatasetRow.used_at <= now(session) - idle_seconds,
            DatasetRow.id.not_in(select(SearchRow.dataset_id)),
        )
        keys = []
        for view in session.scalars(idle):
            keys.append(str(view.pack_key))
            view.pack_key = None
        return keys


def _take_up(session: Session, dataset: DatasetRow, path: str | None, *, listed: bool) -> None:
    if dataset.state is not ImportState.IMPORTING and (dataset.state is ImportState.FAILED or not dataset.pack_key):
        dataset.path = path
        _await_import(dataset)
    dataset.used_at = now(session)
    if listed and not dataset.listed:
        dataset.listed, dataset.created_at = True, dataset.used_at


def _await_import(dataset: DatasetRow) -> None:
    dataset.state, dataset.error, dataset.reader = ImportState.IMPORTING, None, READER_VERSION
    dataset.attempt, dataset.lease_until = 0, 0.0


def _others_listed(session: Session, dataset: DatasetRow) -> bool:
    others = (DatasetRow.content == dataset.content, DatasetRow.id != dataset.id, DatasetRow.listed.is_(True))
    return session.scalar(select(DatasetRow.id).where(*others).limit(1)) is not None


def _searches_on(session: Session, datasets: list[DatasetRow]) -> list[str]:
    """The first few, by name and id."""
    users = select(SearchRow.name, SearchRow.id).where(SearchRow.dataset_id.in_([each.id for each in datasets]))
    rows = session.execute(users.order_by(SearchRow.created_at).limit(_NAMED_SEARCHES + 1))
    return [f"{name!r} ({search_id})" for name, search_id in rows]

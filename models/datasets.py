"""A data set's life: registered, imported under a lease and deleted.

An upload is bytes under their hash. A data set is an upload read with some options. A view is the same files read
otherwise for a spec, and belongs to exactly one data set: it has no name, is in no list, and goes when its owner goes.
So a data set is in use exactly when a search reads it or one of its views. An import that was refused is no data set.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, delete, or_, select, update
from sqlalchemy.orm import Session

from cnntune.models import dataset_names
from cnntune.models.database import Database, now, take_turn
from cnntune.models.dataset_names import find
from cnntune.models.tables import DatasetNameRow, DatasetRow, Json, SearchRow
from cnntune.spec.errors import ConflictError
from cnntune.spec.language.space import point_key
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS, READER_VERSION
from cnntune.spec.states import ImportState

MAX_ATTEMPTS = 3
"""An import whose process is killed so many times fails."""
_NAMED_SEARCHES = 5
"""How many searches an error lists as using a data set."""
_REFUSED = and_(DatasetRow.state == ImportState.FAILED, DatasetRow.info.is_(None))
LISTED = and_(DatasetRow.owner_id.is_(None), ~_REFUSED)
"""The condition for the rows that users see: no views, and no refused imports."""


class Freed(NamedTuple):
    """The files in the store that no row needs any more, for the caller to delete."""

    pack_keys: list[str]
    contents: list[str]
    attachments: Sequence[str] = ()


def holding(session: Session, content: str) -> DatasetRow | None:
    """The oldest row with this content that is no view."""
    holders = select(DatasetRow).where(DatasetRow.content == content, DatasetRow.owner_id.is_(None))
    return session.scalar(holders.order_by(DatasetRow.created_at).limit(1))


def register(database: Database, content: str, options: Json, name: str, path: str | None = None) -> DatasetRow:
    """The data set with this content and these options. One with no pack is left waiting for its import."""
    with database.write() as session:
        take_turn(session, "datasets")
        return _row_for(session, content, options, name, path, None)


def register_for_spec(
    database: Database, content: str, options: Json, name: str, path: str | None = None, *, of: str | None = None
) -> DatasetRow:
    """As `register`, but where a data set already holds these files, other options make only a view of it.

    `of` is the id or name of the data set that the spec means. A name that is still free makes a new data set.
    """
    with database.write() as session:
        take_turn(session, "datasets")
        owner = _owner_for(session, content, options, of)
        if owner and owner.id == _id_of(content, options, None):
            # The data set itself has these options, so no view is needed.
            owner = None
        return _row_for(session, content, options, name, path, owner)


def _owner_for(session: Session, content: str, options: Json, reference: str | None) -> DatasetRow | None:
    """The data set that a view of this content would belong to: the one referred to, or else any that is ready."""
    if reference:
        owner = dataset_names.look_up(session, reference)
        if owner is None:
            return None
        if owner.owner_id:
            owner = session.get_one(DatasetRow, owner.owner_id)
        if owner.content == content and owner.info:
            return owner
    return _first_ready(session, content, options)


def take_up(database: Database, dataset_id: str) -> DatasetRow:
    """Marks a stored data set as used, and has it imported again if it has no pack."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, dataset_id)
        _take_up(session, dataset, dataset.path)
        return dataset


def siblings(database: Database, dataset: DatasetRow) -> list[DatasetRow]:
    """The same files, packed in the same way but for the pictures' size or the sound's features. Oldest first."""
    same_files = (DatasetRow.content == dataset.content, DatasetRow.reader == READER_VERSION)
    packed = (DatasetRow.id != dataset.id, DatasetRow.state == ImportState.READY, DatasetRow.pack_key.is_not(None))
    with database.read() as session:
        rows = session.scalars(select(DatasetRow).where(*same_files, *packed).order_by(DatasetRow.created_at))
        return [row for row in rows if _splitting_options(row.options) == _splitting_options(dataset.options)]


def _splitting_options(options: Json) -> Json:
    """The options without those that have no say in which samples there are, or on which side each lies."""
    return options | {
        "image_size": None,
        "unlabelled": None,
        "audio": (options.get("audio") or {}) | {"features": None},
    }


def import_again(database: Database, damaged: DatasetRow) -> bool:
    """Has a data set imported again, because its pack is lost or cut short.

    Returns False, and does nothing, if searches use it and the new pack might differ from the one that they know.
    """
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, damaged.id)
        # The rules for reading may have changed, or the files in a folder on the server.
        may_differ = dataset.reader != READER_VERSION or dataset.content.startswith("files:")
        if may_differ and _searches_on(session, [dataset]):
            return False
        if dataset.state is ImportState.READY and dataset.pack_key == damaged.pack_key:
            _await_import(dataset)
        return True


def claim_imports(database: Database, lease_seconds: float, most: int) -> list[DatasetRow]:
    """Claims imports that nobody is running."""
    # A read comes first, so that the usual case of nothing to do takes no write lock.
    with database.read() as session:
        due = (DatasetRow.state == ImportState.IMPORTING, DatasetRow.lease_until < now(session))
        if most <= 0 or session.scalar(select(DatasetRow.id).where(*due).limit(1)) is None:
            return []
    with database.write() as session:
        at = now(session)
        unclaimed = select(DatasetRow).where(*due).order_by(DatasetRow.created_at).limit(most).with_for_update()
        claimed = list(session.scalars(unclaimed))
        for dataset in claimed:
            dataset.attempt += 1
            dataset.lease_until = at + lease_seconds
            if dataset.attempt > MAX_ATTEMPTS:
                message = f"The import was killed {MAX_ATTEMPTS} times. Is the server short of memory or disk?"
                dataset.state = ImportState.FAILED
                dataset.error = {"faults": [{"field": "", "message": message}]}
                _release_names(session, dataset)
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
        elif dataset and dataset.state is ImportState.FAILED:
            _release_names(session, dataset)
        return dataset is not None


def remove(database: Database, reference: str) -> Freed:
    """Deletes the data set with its views. Given one of its several names, it deletes only that name."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, reference)
        if reference != dataset.id and dataset_names.drop_if_spare(session, dataset, reference):
            return Freed([], [])
        family = _rows(session, or_(DatasetRow.id == dataset.id, DatasetRow.owner_id == dataset.id))
        if users := _searches_on(session, family):
            raise _in_use(users)
        # Refused imports of the same content go too: no user can see them, and they would keep the upload.
        refused = _rows(session, _REFUSED, DatasetRow.content == dataset.content)
        return _delete(session, [*family, *refused])


def _in_use(searches: list[str]) -> ConflictError:
    listed = ", ".join(searches[:_NAMED_SEARCHES])
    if len(searches) > _NAMED_SEARCHES:
        listed += " and others"
    if len(searches) == 1:
        return ConflictError(f"This data set is in use by {listed}. Delete that search first.")
    return ConflictError(f"This data set is in use by {listed}. Delete those searches first.")


def release_idle(database: Database, idle_seconds: float) -> Freed:
    """Forgets refused imports, and the packs of views that no search uses. A spec that names one packs it again."""
    with database.write() as session:
        take_turn(session, "datasets")
        is_idle = DatasetRow.used_at <= now(session) - idle_seconds
        is_packed_view = and_(DatasetRow.owner_id.is_not(None), DatasetRow.state == ImportState.READY)
        is_unused = DatasetRow.id.not_in(select(SearchRow.dataset_id))
        freed = _delete(session, _rows(session, is_idle, _REFUSED))
        for view in _rows(session, is_idle, is_packed_view, is_unused, DatasetRow.pack_key.is_not(None)):
            freed.pack_keys.append(str(view.pack_key))
            view.pack_key = None
        return freed


def _id_of(content: str, options: Json, owner: DatasetRow | None) -> str:
    identity = {"content": content, "options": options, "reader": READER_VERSION}
    if owner:
        identity["owner"] = owner.id
    # It starts with a letter, so that YAML never takes it for a number.
    return "d" + hashlib.sha256(point_key(identity).encode()).hexdigest()[:15]


def _row_for(
    session: Session, content: str, options: Json, name: str, path: str | None, owner: DatasetRow | None
) -> DatasetRow:
    dataset_id = _id_of(content, options, owner)
    dataset = session.get(DatasetRow, dataset_id)
    if dataset is None:
        dataset = DatasetRow(id=dataset_id, owner_id=owner and owner.id, name=name, content=content, options=options)
        dataset.created_at = now(session)
    _take_up(session, dataset, path)
    session.add(dataset)
    return dataset


def _first_ready(session: Session, content: str, options: Json) -> DatasetRow | None:
    """Of the data sets with this content: the one with these very options, or else the oldest."""
    holders = select(DatasetRow).where(DatasetRow.content == content, LISTED, DatasetRow.info.is_not(None))
    is_other = DatasetRow.id != _id_of(content, options, None)
    return session.scalar(holders.order_by(is_other, DatasetRow.created_at).limit(1))


def _take_up(session: Session, dataset: DatasetRow, path: str | None) -> None:
    if dataset.state is not ImportState.IMPORTING and (dataset.state is ImportState.FAILED or not dataset.pack_key):
        dataset.path = path
        _await_import(dataset)
    dataset.used_at = now(session)


def _release_names(session: Session, failed: DatasetRow) -> None:
    """Frees the names of a refused upload, so that the mended one can have them."""
    failed.wanted_name = None
    if failed.info is None:
        session.execute(delete(DatasetNameRow).where(DatasetNameRow.dataset_id == failed.id))


def _rows(session: Session, *conditions: ColumnElement[bool]) -> list[DatasetRow]:
    return list(session.scalars(select(DatasetRow).where(*conditions).with_for_update()))


def _delete(session: Session, rows: list[DatasetRow]) -> Freed:
    for row in set(rows):
        session.delete(row)
    unheld = [content for content in {row.content for row in rows} if holding(session, content) is None]
    attachments = _attached(row.options for row in rows)
    if attachments:
        attachments -= _attached(session.scalars(select(DatasetRow.options)))
    return Freed([row.pack_key for row in rows if row.pack_key], unheld, sorted(attachments))


def _attached(options: Iterable[Json]) -> set[str]:
    return {each[key] for each in options for key in ATTACHED_OPTIONS if each.get(key)}


def _await_import(dataset: DatasetRow) -> None:
    dataset.state = ImportState.IMPORTING
    dataset.error = None
    dataset.reader = READER_VERSION
    dataset.attempt = 0
    dataset.lease_until = 0.0


def _searches_on(session: Session, datasets: list[DatasetRow]) -> list[str]:
    """The names and ids of the first few searches that use these data sets."""
    users = select(SearchRow.name, SearchRow.id).where(SearchRow.dataset_id.in_([each.id for each in datasets]))
    rows = session.execute(users.order_by(SearchRow.created_at).limit(_NAMED_SEARCHES + 1))
    return [f"{name!r} ({search_id})" for name, search_id in rows]

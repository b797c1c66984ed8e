"""Names of data sets. A name leads to one data set, and moves to another only when a request says so."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from cnntune.models.database import Database, take_turn
from cnntune.models.tables import DatasetNameRow, DatasetRow
from cnntune.spec.errors import ConflictError, NotFoundError, suggest
from cnntune.spec.states import ImportState

_MOST_SUGGESTED_FROM = 200
"""How many names are read to suggest one for a misspelt name."""


def look_up(session: Session, reference: str) -> DatasetRow | None:
    """The data set with this id or name, if there is one."""
    return session.get(DatasetRow, reference) or _holder(session, reference)


def title(session: Session, dataset: DatasetRow, reference: str = "") -> str:
    """What to call the data set: by the name that a request used, if it used one. A view goes by its owner's."""
    owner = dataset
    if dataset.owner_id:
        owner = session.get_one(DatasetRow, dataset.owner_id)
    if reference and _holder(session, reference) is owner:
        return reference
    return owner.name


def find(session: Session, reference: str) -> DatasetRow:
    """As `look_up`, but raises NotFoundError."""
    dataset = look_up(session, reference)
    if dataset is None:
        names = session.scalars(select(DatasetNameRow.name).limit(_MOST_SUGGESTED_FROM))
        raise NotFoundError(f"No data set is stored as {reference!r}. {suggest(reference, names)}")
    return dataset


def of(session: Session, datasets: Sequence[DatasetRow]) -> dict[str, list[str]]:
    """Each data set's names, by its id."""
    names: dict[str, list[str]] = {dataset.id: [] for dataset in datasets}
    own = select(DatasetNameRow).where(DatasetNameRow.dataset_id.in_(names)).order_by(DatasetNameRow.name)
    for row in session.scalars(own):
        names[row.dataset_id].append(row.name)
    return names


def give(database: Database, dataset_id: str, name: str, *, replace: bool = True) -> None:
    """Adds a name. It leaves its former data set only once this one is ready, so a refused upload takes nothing."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, dataset_id)
        holder = _holder(session, name)
        if dataset.state is ImportState.FAILED and dataset.info is None:
            return
        if holder is None or (replace and dataset.state is ImportState.READY):
            bind(session, dataset, name)
        elif replace:
            dataset.wanted_name = name
            if not _names(session, dataset):
                dataset.name = name


def rename(database: Database, reference: str, name: str, *, replace: bool) -> DatasetRow:
    """The new name takes the place of `reference` or, given an id, of the name that the data set goes by."""
    with database.write() as session:
        take_turn(session, "datasets")
        dataset = find(session, reference)
        holder = _holder(session, name)
        if holder and holder is not dataset and not replace:
            raise ConflictError(f"Data set {holder.id} is already called {name!r}. Choose another name.")
        if dataset.state is ImportState.FAILED and dataset.info is None:
            raise ConflictError("This import was refused, so there is no data set to name.")
        former_name = reference
        if reference == dataset.id:
            former_name = dataset.name
        former = session.get(DatasetNameRow, former_name)
        if former and former.dataset_id == dataset.id and former.name != name:
            session.delete(former)
        bind(session, dataset, name)
        dataset.name = name
        dataset.wanted_name = None
        return dataset


def bind(session: Session, dataset: DatasetRow, name: str) -> None:
    """Points the name at this data set. A view that is given a name becomes a data set of its own."""
    holder = _holder(session, name)
    session.merge(DatasetNameRow(name=name, dataset_id=dataset.id))
    dataset.owner_id = None
    if dataset.wanted_name == name:
        dataset.wanted_name = None
    for changed in filter(None, (dataset, holder)):
        _update_shown_name(session, changed)


def drop_if_spare(session: Session, dataset: DatasetRow, name: str) -> bool:
    """Deletes the name. Returns False, and keeps it, if it is the data set's only one."""
    if len(_names(session, dataset)) < 2:
        return False
    session.delete(session.get_one(DatasetNameRow, name))
    _update_shown_name(session, dataset)
    return True


def _holder(session: Session, name: str) -> DatasetRow | None:
    named = session.get(DatasetNameRow, name)
    if named is None:
        return None
    return session.get(DatasetRow, named.dataset_id)


def _names(session: Session, dataset: DatasetRow) -> list[str]:
    return of(session, [dataset])[dataset.id]


def _update_shown_name(session: Session, dataset: DatasetRow) -> None:
    """Shows the data set by a name that it still has. With none left, it is shown by the last one."""
    names = _names(session, dataset)
    if names and dataset.name not in names:
        dataset.name = names[0]

"""Each view belongs to one data set, each search has statistics of its own, and a trial can have a parent."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_JSON = sa.JSON(none_as_null=True)
_DATASETS = sa.table(
    "datasets",
    *(sa.column(name, sa.Text()) for name in ("id", "owner_id", "content", "name")),
    *(sa.column(name, _JSON) for name in ("options", "info")),
    sa.column("listed", sa.Boolean()),
    sa.column("created_at", sa.Double()),
    sa.column("state", sa.Text()),
)
_NAMES = sa.table("dataset_names", sa.column("dataset_id", sa.Text()))


def upgrade() -> None:
    # No table is rebuilt: on SQLite, that would cascade to the rows that refer to it.
    op.add_column("searches", sa.Column("statistics", _JSON, nullable=True))
    op.add_column("trials", sa.Column("parent", sa.BigInteger(), nullable=True))
    op.add_column("trials", sa.Column("inherited_epochs", sa.BigInteger(), nullable=True))
    op.add_column("datasets", sa.Column("owner_id", sa.Text(), nullable=True))
    op.create_index(op.f("ix_datasets_owner_id"), "datasets", ["owner_id"])
    _give_views_owners()
    op.drop_column("datasets", "listed")
    # A refused import is no longer listed, so it must not keep a name from the mended one.
    refused = sa.select(_DATASETS.c.id).where(_DATASETS.c.state == "failed", _DATASETS.c.info.is_(None))
    op.execute(_NAMES.delete().where(_NAMES.c.dataset_id.in_(refused)))


def _give_views_owners() -> None:
    """A view without a sound data set of the same files becomes a data set itself."""
    connection, columns = op.get_bind(), _DATASETS.c
    wanted = sa.select(columns.id, columns.content, columns.name, columns.options, columns.listed, columns.state)
    rows = connection.execute(wanted.order_by(columns.created_at)).all()
    owners = [row for row in rows if row.listed and row.state != "failed"]
    for view in (row for row in rows if not row.listed):
        if fitting := [row for row in owners if row.content == view.content]:
            owner = max(fitting, key=lambda row: _kinship(row, view))
            connection.execute(_DATASETS.update().where(columns.id == view.id).values(owner_id=owner.id))
        elif view.state != "failed":
            owners.append(view)


def _kinship(dataset: Any, view: Any) -> tuple[int, bool]:
    """A view was made with its data set's options and a few more, and was given its name."""
    shared = sum(1 if view.options.get(key) == value else -1 for key, value in dataset.options.items())
    return shared, dataset.name == view.name

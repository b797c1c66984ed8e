"""Views of data sets, evaluations apart from their searches, who stopped a trial, and what is delivered."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    # Columns are only added. Rebuilding a table on SQLite would cascade to the rows that refer to it.
    op.add_column("datasets", sa.Column("listed", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("datasets", sa.Column("reader", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("datasets", sa.Column("used_at", sa.Double(), nullable=False, server_default="0"))
    op.add_column("searches", sa.Column("obstacles", _JSON, nullable=True))
    op.add_column("searches", sa.Column("wanted_models", _JSON, nullable=False, server_default="[]"))
    op.add_column("trials", sa.Column("resumable", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("trials", sa.Column("stopped_by", sa.Text(), nullable=True))
    op.add_column("searches", sa.Column("reserve", sa.Double(), nullable=False, server_default="0"))
    op.add_column("searches", sa.Column("samples", sa.Double(), nullable=True))
    op.add_column("searches", sa.Column("delivery", _JSON, nullable=True))
    op.add_column("trials", sa.Column("loss", sa.Double(), nullable=True))
    op.add_column("trials", sa.Column("spread", sa.Double(), nullable=True))
    evaluations = op.create_table(
        "evaluations",
        sa.Column("search_id", sa.Text(), nullable=False),
        sa.Column("details", _JSON, nullable=False),
        sa.ForeignKeyConstraint(
            ["search_id"], ["searches.id"], name=op.f("fk_evaluations_search_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("search_id", name=op.f("pk_evaluations")),
    )
    _move_details(evaluations)


def _move_details(evaluations: sa.Table) -> None:
    """One search at a time, since a matrix can be 50 MB."""
    connection = op.get_bind()
    searches = sa.table("searches", sa.column("id", sa.Text()), sa.column("test", _JSON))
    for search_id in connection.scalars(sa.select(searches.c.id).where(searches.c.test.is_not(None))).all():
        own = searches.c.id == search_id
        test = connection.execute(sa.select(searches.c.test).where(own)).scalar_one()
        rows = enumerate(test.pop("confusion_matrix", ()))
        details = {
            "confusion_cells": [[true, guess, count] for true, row in rows for guess, count in enumerate(row) if count],
            "classes": test.pop("classes", []),
            "mistakes": test.pop("mistakes", []),
        }
        connection.execute(evaluations.insert().values(search_id=search_id, details=details))
        connection.execute(searches.update().where(own).values(test=test))

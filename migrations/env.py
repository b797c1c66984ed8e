"""Alembic's entry point. `upgrade.py` hands it an open connection."""

from alembic import context

from cnntune.models.tables import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
context.run_migrations()

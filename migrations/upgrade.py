"""Brings a database to the current schema."""

from pathlib import Path

from cnntune.models.database import Database, take_turn


def upgrade(database: Database) -> bool:
    """Returns whether there was anything to do. Several processes may call it at once."""
    if database.is_current():
        return False
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with database.write() as session:
        take_turn(session, "migrations")
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "head")
    return True

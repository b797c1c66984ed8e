"""Connections and transactions, alike on SQLite and PostgreSQL."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sqlalchemy import URL, Connection, Double, Engine, ExceptionContext, create_engine, event, make_url, select, text
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, InterfaceError, OperationalError, TimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.expression import FunctionElement

from cnntune.spec.errors import InputError, SetupError, UnavailableError

SCHEMA_REVISION = "0003"
"""The newest Alembic revision in `migrations/`."""

# A frozen process must not hold its locks for long, and a vanished host must be noticed.
_POSTGRES_OPTIONS = {
    # After a failover, the old primary may still answer, read-only.
    "target_session_attrs": "read-write",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_POSTGRES_SESSION = "-c idle_in_transaction_session_timeout=5000"
_READ_ONLY = "25006"
"""PostgreSQL's SQLSTATE for a write in a read-only transaction."""
_SQLITE_BUSY_SECONDS = 30
"""How long a writer waits for the one before it."""
_WAL_TRIES, _WAL_RETRY_SECONDS = 100, 0.02


class Database:
    """A pool of connections that hands out sessions. In both kinds, an outage is raised as UnavailableError."""

    def __init__(self, url: str, connections: int = 1) -> None:
        self.engine = _engine(url, connections)
        self.file = _file_of(self.engine.url)
        self._writer = self.engine.execution_options(writes=True)
        self._reader = self.engine
        if self.kind == "postgresql":
            # Each statement has its own snapshot anyway. In a transaction, a slow reader would meet the idle timeout.
            self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    @property
    def kind(self) -> str:
        return self.engine.dialect.name

    @contextmanager
    def read(self) -> Iterator[Session]:
        with _unavailable_on_outage(self.file), Session(self._reader, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One short transaction. Its rows stay readable after it."""
        session = Session(self._writer, expire_on_commit=False)
        with _unavailable_on_outage(self.file), session, session.begin():
            yield session

    def revision(self) -> str | None:
        """The schema's version, or None for an empty database."""
        with self.read() as session:
            if not self.engine.dialect.has_table(session.connection(), "alembic_version"):
                return None
            revision: str | None = session.scalar(text("SELECT version_num FROM alembic_version"))
            return revision

    def is_current(self) -> bool:
        """Whether the schema is this version's. Raises SetupError if it is a newer one's."""
        revision = self.revision()
        if revision is not None and revision > SCHEMA_REVISION:
            raise SetupError(
                f"This database was written by a newer cnntune (schema {revision}; this one reads {SCHEMA_REVISION}). "
                "Upgrade cnntune, or use another home."
            )
        return revision == SCHEMA_REVISION

    def require_current(self) -> None:
        if not self.is_current():
            raise SetupError("The database is empty or out of date: run `cnntune migrate`.")

    def close(self) -> None:
        self.engine.dispose()


class Clock(FunctionElement[float]):
    """What `now` gives, as part of another statement. That saves a round trip."""

    type = Double()
    inherit_cache = True


@compiles(Clock, "sqlite")
def _clock_on_sqlite(*_: object, **_options: object) -> str:
    # 2440587.5 is the Julian day on which Unix time begins.
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Clock, "postgresql")
def _clock_on_postgresql(*_: object, **_options: object) -> str:
    return "extract(epoch FROM clock_timestamp())::float8"


_NOW = select(Clock())


def now(session: Session) -> float:
    """The database's clock, in Unix seconds: the only one that leases are judged by."""
    return session.connection().execute(_NOW).scalar_one()


def take_turn(session: Session, name: str) -> None:
    """Takes a lock by name until the transaction ends. On SQLite, all writers take turns anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": zlib.crc32(name.encode())})


@contextmanager
def _unavailable_on_outage(file: Path | None) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise UnavailableError("The database is too busy.") from error
    except DataError as error:
        raise InputError("A value cannot be stored: it holds a NUL character, or is out of range.") from error
    except DBAPIError as error:
        if not (isinstance(error, OperationalError | InterfaceError) or error.connection_invalidated):
            raise
        cause = str(error.orig).strip().partition("\n")[0]
        # SQLite often calls a full disk an I/O error.
        if file and "disk" in cause:
            cause += f". Is the disk that holds {file.parent} full? Free some space there."
        raise UnavailableError(f"The database is unavailable: {cause}") from error


def _file_of(url: URL) -> Path | None:
    if url.get_backend_name() != "sqlite" or not url.database:
        return None
    if "uri" in url.query:
        return Path(unquote(url.database.removeprefix("file:")))
    return Path(url.database)


def _engine(address: str, connections: int) -> Engine:
    try:
        url = make_url(address.replace("postgres://", "postgresql://", 1))
    except (ArgumentError, ValueError):
        raise SetupError("CNNTUNE_DATABASE_URL is not a URL such as postgresql://user:password@host/name.") from None
    create = partial(create_engine, json_serializer=partial(json.dumps, allow_nan=False), hide_parameters=True)
    if url.get_backend_name() == "sqlite":
        engine = create(url, connect_args={"timeout": _SQLITE_BUSY_SECONDS}, pool_size=connections, max_overflow=-1)
        event.listen(engine, "connect", _configure_sqlite)
        event.listen(engine, "begin", _begin_sqlite)
        return engine
    if url.get_backend_name() != "postgresql":
        raise SetupError("CNNTUNE_DATABASE_URL must name a PostgreSQL or SQLite database.")
    # The operator's own options come last, and so win.
    session = [_POSTGRES_SESSION, *url.normalized_query.get("options", [os.environ.get("PGOPTIONS", "")])]
    defaults = {name: value for name, value in _POSTGRES_OPTIONS.items() if name not in url.query}
    try:
        engine = create(
            url.set(drivername="postgresql+psycopg"),
            connect_args={**defaults, "options": " ".join(session).strip()},
            pool_pre_ping=True,
            pool_size=connections,
            max_overflow=0,
        )
    except ImportError:
        raise SetupError("PostgreSQL needs the `postgres` extra: pip install '.[postgres]'.") from None
    event.listen(engine, "handle_error", _drop_read_only_connections)
    return engine


def _drop_read_only_connections(context: ExceptionContext) -> None:
    """Treats a server that has become read-only as an outage, so that the next connection finds the new primary."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


def _configure_sqlite(connection: Any, _record: object) -> None:
    # The driver is not to begin transactions, since `_begin_sqlite` does.
    connection.isolation_level = None
    # When two processes switch a new file to WAL together, one is refused at once, whatever its timeout.
    for _ in range(_WAL_TRIES):
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode=WAL")
            break
        time.sleep(_WAL_RETRY_SECONDS)
    for pragma in ("synchronous=NORMAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that first reads and then writes fails at once if another has written meanwhile.
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql("BEGIN")

"""Counts what is asked of a database. The number of round trips stands in for a time, which no test may measure."""

import threading
from contextlib import contextmanager

from sqlalchemy import event


@contextmanager
def round_trips(database, thread_name="MainThread"):
    """Yields a list that grows by each statement of such threads, and by "ping" for each connection that they take."""
    trips = []

    def note(trip):
        if threading.current_thread().name == thread_name:
            trips.append(trip)

    def on_statement(_connection, _cursor, statement, *_):
        # Only on SQLite is this a statement of its own.
        if not statement.startswith("BEGIN"):
            note(statement)

    listeners = {"checkout": lambda *_: note("ping"), "before_cursor_execute": on_statement}
    for name, listener in listeners.items():
        event.listen(database.engine, name, listener)
    try:
        yield trips
    finally:
        for name, listener in listeners.items():
            event.remove(database.engine, name, listener)

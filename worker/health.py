"""A container's health check: succeeds while the database hears from a worker of this host."""

import socket
import sys

from cnntune.models import workers
from cnntune.models.database import Database, now
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import CnntuneError


def main() -> str | None:
    """Returns what is wrong, or None, as `sys.exit` takes it."""
    try:
        settings = Settings.load()
        with Database(settings.database).read() as session:
            hosts = {worker.id.rpartition("-")[0] for worker in workers.alive(session, settings.pool, now(session))}
    except CnntuneError as error:
        return str(error)
    if socket.gethostname() not in hosts:
        return "No worker of this host holds a lease."
    return None


if __name__ == "__main__":
    sys.exit(main())

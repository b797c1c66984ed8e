"""The local stack: Redis, workers and the API, started and stopped together."""

import gc
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING

from pydantic import SecretStr

from cnntune.cli.stack.processes import Keeper, PrivateRedis, start_worker
from cnntune.runtime.disk import claim_for_this_machine
from cnntune.runtime.hardware import Share
from cnntune.runtime.home import prepare_home
from cnntune.runtime.logs import configure_logging
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import CnntuneError, InputError, SetupError
from cnntune.worker.supervisor.forking import ForkServer, fork_server

if TYPE_CHECKING:
    from cnntune.client.client import Client
    from cnntune.models.database import Database


@dataclass(frozen=True)
class Stack:
    """A running local stack."""

    url: str
    _keeper: Keeper
    _link_key: str

    def link(self, page: str = "") -> str:
        """The address of a page of the dashboard, which signs its owner in. Browsers send nothing after the `#`."""
        return f"{self.url}/#/{page}?key={self._link_key}"

    def client(self) -> "Client":
        """A client that signs in as the owner. It ignores CNNTUNE_TOKEN, which is meant for some other server."""
        from cnntune.client.client import Client
        from cnntune.client.owner import OwnerTransport

        return Client(self.url, transport=OwnerTransport())

    def raise_if_failed(self) -> None:
        """Raises SetupError if a worker cannot work at all."""
        if self._keeper.failure:
            raise SetupError(self._keeper.failure)


@contextmanager
def local_stack(
    settings: Settings, shares: list[Share], address: tuple[str, int] | None = None, forks: ForkServer | None = None
) -> Iterator[Stack]:
    """Runs a stack with a worker for each share, for the length of the block.

    Without an address the stack is private: it owns its pool, logs to a file, and pauses its searches at its end.
    `forks` is a fork server that the caller has started already, to save time.
    """
    private = address is None
    if shares and settings.trainer.startswith("cnntune.") and not find_spec("tensorflow"):
        raise SetupError("Training needs the `worker` extra: pip install '.[worker]'.")
    prepare_home(settings.home)
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(*(address or ("127.0.0.1", 0))))
        output = _start_logging(settings, cleanup, private=private)
        if settings.redis_url is None and (shares or not private):
            settings = _with_private_redis(settings, cleanup, output)
        requests = None
        if any(share.gpu is None for share in shares):
            forks = forks or cleanup.enter_context(fork_server(settings.environment()))
            if forks:
                forks.configure(settings.environment(), output)
                requests = forks.requests
        elif forks:
            forks.close()
        workers = [partial(start_worker, share, settings.environment(), output, requests) for share in shares]
        # Loading TensorFlow takes longest, so one process starts on it before the API: the fork server, or else the
        # first worker. Any more would only slow down that process and the API.
        early = 0 if requests else 1
        keeper = Keeper(workers[:early])
        cleanup.callback(keeper.stop)
        cleanup.enter_context(_open_pool(settings, listener, private=private))
        link_key = cleanup.enter_context(_running_api(settings, listener))
        keeper.add(workers[early:])
        yield Stack(_url_of(listener), keeper, link_key)


def open_database(settings: Settings) -> "Database":
    """Migrates a local or an empty database. A fleet's is upgraded by its operator, after a backup."""
    from cnntune.migrations.upgrade import upgrade
    from cnntune.models.database import Database

    prepare_home(settings.home)
    database = Database(settings.database)
    if database.file:
        claim_for_this_machine(database.file)
    if database.kind == "sqlite" or database.revision() is None:
        upgrade(database)
    database.require_current()
    return database


def _start_logging(settings: Settings, cleanup: ExitStack, *, private: bool) -> IO[bytes] | None:
    """Returns the file that child processes log to. None leaves them this process's standard error."""
    if not private:
        configure_logging(settings, None)
        return None
    log_file = settings.home / "cnntune.log"
    configure_logging(settings, log_file)
    return cleanup.enter_context(log_file.open("ab"))


def _with_private_redis(settings: Settings, cleanup: ExitStack, output: IO[bytes] | None) -> Settings:
    """Starts a Redis if one is installed, and returns settings that name it."""
    redis = PrivateRedis.if_installed()
    if redis is None:
        print("No redis-server is installed, so workers take their jobs from the database.", file=sys.stderr)
        return settings
    cleanup.callback(redis.remove)
    cleanup.callback(Keeper([partial(redis.start, output)]).stop)
    return settings.model_copy(update={"redis_url": SecretStr(redis.url)})


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = "127.0.0.1"
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _open_pool(settings: Settings, listener: socket.socket, *, private: bool) -> Iterator[None]:
    """Migrates the database. A private stack also pauses its pool's unfinished searches, at its start and its end."""
    from cnntune.api.owner import is_loopback
    from cnntune.models import jobs, searches, tokens

    def pause(search_ids: list[str]) -> None:
        for search_id in search_ids:
            with suppress(CnntuneError):
                searches.pause(database, search_id)

    database = open_database(settings)
    host = listener.getsockname()[0]
    if not is_loopback(host) and not tokens.every(database):
        raise InputError(f"Serving on {host} needs a token. Run `cnntune token create NAME` first.", "--host")
    if private:
        jobs.reset_pool(database, settings.pool)
        pause(searches.unfinished(database, settings.pool))
    try:
        yield
    finally:
        if private:
            pause(searches.unfinished(database, settings.pool))
        database.close()


@contextmanager
def _running_api(settings: Settings, listener: socket.socket) -> Iterator[str]:
    """Serves the API in a thread, and yields the key for the owner's link."""
    import uvicorn

    from cnntune.api.app import create_app

    app = create_app(settings)
    # Otherwise every full garbage collection walks all that was imported, while requests wait.
    gc.freeze()
    # With proxy headers, a caller on this machine could claim any address, and the guard goes by the real one.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=2, ws="none", proxy_headers=False
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise SetupError("The API did not start. The log has the cause.")
            time.sleep(0.01)
        yield app.state.owner.link_key
    finally:
        server.should_exit = True
        thread.join(15)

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
from typing import TYPE_CHECKING

from pydantic import SecretStr

from cnntune.cli.stack.processes import Keeper, PrivateRedis, start_worker
from cnntune.runtime.disk import claim_for_this_machine
from cnntune.runtime.hardware import Share
from cnntune.runtime.home import prepare_home
from cnntune.runtime.logs import configure_logging
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import CnntuneError, InputError, SetupError
from cnntune.worker.supervisor.forking import fork_server

if TYPE_CHECKING:
    from cnntune.client.client import Client
    from cnntune.models.database import Database


@dataclass(frozen=True)
class Stack:
    url: str
    _keeper: Keeper
    _link_key: str

    def link(self, page: str = "") -> str:
        """The address of a page of the dashboard, which signs its owner in. Browsers send nothing after the `#`."""
        return f"{self.url}/#/{page}?key={self._link_key}"

    def client(self) -> "Client":
        """It pays no heed to CNNTUNE_TOKEN, which is meant for some other server."""
        from cnntune.client.client import Client
        from cnntune.client.owner import OwnerTransport

        return Client(self.url, transport=OwnerTransport())

    def raise_if_failed(self) -> None:
        if self._keeper.failure:
            raise SetupError(self._keeper.failure)


@contextmanager
def local_stack(settings: Settings, shares: list[Share], address: tuple[str, int] | None = None) -> Iterator[Stack]:
    """Without an address the stack is private: it owns its pool, logs to a file, and pauses its searches at its end."""
    private = address is None
    if shares and settings.trainer.startswith("cnntune.") and not find_spec("tensorflow"):
        raise SetupError("Training needs the `worker` extra: pip install '.[worker]'.")
    prepare_home(settings.home)
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(*(address or ("127.0.0.1", 0))))
        log_file = settings.home / "cnntune.log" if private else None
        configure_logging(settings, log_file)
        output = cleanup.enter_context(log_file.open("ab")) if log_file else None
        if settings.redis_url is None and (shares or not private):
            if redis := PrivateRedis.if_installed():
                cleanup.callback(redis.remove)
                cleanup.callback(Keeper([partial(redis.start, output)]).stop)
                settings = settings.model_copy(update={"redis_url": SecretStr(redis.url)})
            else:
                print("No redis-server is installed, so workers take their jobs from the database.", file=sys.stderr)
        may_fork = sys.platform == "linux" and any(share.gpu is None for share in shares)
        forks = cleanup.enter_context(fork_server(settings.environment(), output)) if may_fork else None
        workers = [partial(start_worker, share, settings.environment(), output, forks) for share in shares]
        # Whatever loads TensorFlow first goes now, since that takes longest. The rest would only slow it and the API.
        early = 0 if forks else 1
        keeper = Keeper(workers[:early])
        cleanup.callback(keeper.stop)
        cleanup.enter_context(_database_ready(settings, listener, private=private))
        link_key = cleanup.enter_context(_api(settings, listener))
        keeper.add(workers[early:])
        host, port = listener.getsockname()[:2]
        host = "127.0.0.1" if host in ("0.0.0.0", "::") else host
        yield Stack(f"http://{f'[{host}]' if ':' in host else host}:{port}", keeper, link_key)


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


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _database_ready(settings: Settings, listener: socket.socket, *, private: bool) -> Iterator[None]:
    from cnntune.api.owner import is_loopback
    from cnntune.models import jobs, searches, tokens

    def pause(search_ids: list[str]) -> None:
        for search_id in search_ids:
            with suppress(CnntuneError):
                searches.pause(database, search_id)

    database = open_database(settings)
    if not is_loopback(host := listener.getsockname()[0]) and not tokens.every(database):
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
def _api(settings: Settings, listener: socket.socket) -> Iterator[str]:
    """Gives the key for the owner's link."""
    import uvicorn

    from cnntune.api.app import create_app

    app = create_app(settings)
    # Otherwise every full collection walks all that was imported, while requests wait.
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

import io
import socket
import threading
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pytest
import uvicorn

from cnntune.api.app import create_app
from cnntune.cli.stack.local import open_database
from cnntune.runtime.settings import Settings
from tests.seeding import SPEC, Seeder
from tests.servers import eventually


def npz(seed=0, samples=60):
    buffer = io.BytesIO()
    pixels = np.random.default_rng(seed).integers(0, 255, (samples, 8, 8), np.uint8)
    np.savez(buffer, x=pixels, y=np.arange(samples) % 3)
    return buffer.getvalue()


@contextmanager
def api_on(home, **settings):
    """The API in this process, with no worker."""
    settings = Settings.load(home=home, **settings)
    open_database(settings).close()
    app, listener = create_app(settings), socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    eventually(lambda: server.started)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        headers = {"Authorization": f"Bearer {app.state.owner.token}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60) as session:
            session.url, session.service, session.owner = url, app.state.service, app.state.owner
            yield session
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    with api_on(tmp_path_factory.mktemp("api")) as session:
        yield session


@pytest.fixture
def seeder(api):
    with closing(Seeder(api.service.settings.home, api.post("/v1/searches/check", json=SPEC).json())) as seeder:
        yield seeder

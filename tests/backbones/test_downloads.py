"""Weights from a mock hub. The hub's client reads its settings once, so each download has a process of its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backbones.hub import CHECKSUM, WEIGHTS, Hub, Proxy, serving
from tests.servers import environment

AS_A_WORKER = f"""
import dataclasses, os, sys
from cnntune.runtime import weights
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import open_store
os.getpid = lambda: 1  # As in every container.
weights.CATALOGUE["resnet18"] = dataclasses.replace(weights.CATALOGUE["resnet18"], sha256="{CHECKSUM}")
settings = Settings.load()
try:
    weights.check_available("resnet18", open_store(settings), None)
    sys.stdout.buffer.write(weights.for_worker(settings, lambda: None)("resnet18").read_bytes())
except weights.MissingWeightsError as error:
    print(error)
"""


@pytest.fixture
def hub():
    with serving(Hub()) as hub:
        yield hub


@pytest.fixture
def fetch(hub, tmp_path):
    """Gives the weights, or the message that says why there are none."""

    def run(**variables):
        inherited = environment(home=tmp_path / "home")
        env = {name: value for name, value in inherited.items() if "HF_" not in name and "proxy" not in name.lower()}
        env |= {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://{hub.url}", **variables}
        result = subprocess.run([sys.executable, "-c", AS_A_WORKER], env=env, capture_output=True, timeout=100)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    return run


def test_workers_of_one_home_download_once_and_mend_a_damaged_copy(hub, fetch, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: fetch(), range(3))) == [WEIGHTS] * 3
    assert hub.downloads == 1
    [stored] = tmp_path.glob("home/store/weights/*/model.safetensors")
    stored.write_bytes(bytes(len(WEIGHTS)))
    assert fetch() == stored.read_bytes() == WEIGHTS


def test_a_download_with_the_wrong_checksum_is_repeated(hub, fetch):
    hub.torn_files = 1
    assert (fetch(), hub.downloads) == (WEIGHTS, 2)


def test_a_busy_hub_is_asked_again(hub, fetch):
    hub.busy_answers = 1
    assert fetch() == WEIGHTS


def test_a_mirror_gets_its_token(hub, fetch):
    hub.token = "secret"
    assert b"the hub answers 401" in fetch()
    assert fetch(HF_TOKEN="secret") == WEIGHTS


def test_a_socks_proxy_is_used(hub, fetch):
    with serving(Proxy(hub)) as proxy:
        assert fetch(ALL_PROXY=f"socks5://{proxy.url}") == WEIGHTS
    assert proxy.connections > 0


def test_a_blocked_file_is_named_with_the_way_around_it(hub, fetch):
    hub.file_status = 403
    message = fetch().decode()
    assert "the hub answers 403" in message
    assert "CNNTUNE_WEIGHTS" in message

import gc
import os
import runpy
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import cnntune.worker.training  # noqa: F401 - it sets what TensorFlow reads when some test first imports that
from cnntune import Client
from cnntune.runtime.hardware import usable_cores, visible_gpus
from tests.real_data import ROOT
from tests.scheduling import Scheduling, place_in_order
from tests.servers import Postgres, Server, cancel_searches, environment, program

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# As the `cnntune` command does. At the default of 700, collections take a third of TensorFlow's import.
gc.set_threshold(20_000)

SLOW_FOLDERS = {"training", "dashboard", "fleet", "gpu", "backbones", "stored", "shipping", "devices", "review"}
SLOW_FILES = {"test_commands.py", "test_real_training.py", "test_tune.py"}
SLOW_FIXTURES = {"real_server", "postgres", "trainer", "scripted_server", "wheel"}
FALLBACK_LOG = pytest.StashKey[Path]()


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "falls_back: a speed-up has to fail in it, which any other test takes as a fault"
    )
    descriptor, path = tempfile.mkstemp(prefix="cnntune-fallbacks-")
    os.close(descriptor)
    config.add_cleanup(Path(path).unlink)
    # This process, and each that a test starts, copies its log of fall-backs to that file.
    startup = ROOT / "tests" / "startup"
    os.environ["TEST_FALLBACK_LOG"] = path
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(startup)]))
    runpy.run_path(str(startup / "sitecustomize.py"))
    config.stash[FALLBACK_LOG] = Path(path)


@pytest.fixture(autouse=True)
def _no_unexpected_fallback(request):
    """A trial whose speed-up fails goes on without it and gives the same results, so no other assertion notices."""
    yield
    log = request.config.stash[FALLBACK_LOG]
    fallbacks = log.read_text()
    if fallbacks:
        log.write_text("")
    if request.node.get_closest_marker("falls_back"):
        assert fallbacks, "The test is marked `falls_back`, but no speed-up failed."
    elif fallbacks:
        pytest.fail(f"{fallbacks}\nIf that is what the test is about, mark it `falls_back`.", pytrace=False)


def pytest_collection_modifyitems(config, items):
    if not visible_gpus():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    for item in items:
        is_in_a_slow_place = item.path.parent.name in SLOW_FOLDERS or item.path.name in SLOW_FILES
        if is_in_a_slow_place or not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=place_in_order)


def pytest_collection_finish():
    """By now NumPy and its kin are loaded. Their idle threads would spin on the cores that other tests need."""
    threadpool_limits(1)


def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests mostly wait for their servers."""
    return usable_cores() + 1


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log)


def pytest_sessionfinish(session):
    """CI installs everything, so a skip there hides a fault."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("A skipped test is a failure in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    """The one warm stack with TensorFlow. It may run the code in examples/kerastuner."""
    code = str(ROOT / "examples" / "kerastuner")
    weights = tmp_path_factory.mktemp("weights")
    env = environment(weights=weights)
    with Server(tmp_path_factory.mktemp("real"), "--workers", "1", "--code", code, env=env) as server:
        server.weights = weights
        yield server


@pytest.fixture
def real_client(real_server):
    with Client(real_server.url, progress=False) as client:
        yield client


@pytest.fixture(scope="session")
def scripted_server(tmp_path_factory):
    """Two workers with the scripted trainer, on Redis."""
    program("redis-server")
    roots = tmp_path_factory.mktemp("roots")
    env = environment(scripted=True, give_way_seconds=0.5, data_roots=roots, limits__upload_bytes=20_000_000)
    with Server(tmp_path_factory.mktemp("scripted"), "--workers", "2", env=env) as server:
        server.data_root = roots
        yield server


@pytest.fixture
def client(scripted_server):
    with Client(scripted_server.url, progress=False) as client:
        yield client
        cancel_searches(client)

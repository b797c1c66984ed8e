import signal

import pytest

from tests import scripted
from tests.fleet.nodes import Fleet
from tests.servers import cancel_searches, eventually

pytest.register_assert_rewrite("tests.fleet.audit")

LEASE_SECONDS = 2


@pytest.fixture(scope="package")
def shared_fleet(tmp_path_factory):
    settings = {"lease_seconds": LEASE_SECONDS, "hang_seconds": 3, "trainer_growth_mb": 150, "stop_seconds": 5}
    with Fleet(tmp_path_factory.mktemp("fleet"), code=scripted.__file__, **settings) as fleet:
        fleet.add_api()
        fleet.add_worker()
        fleet.add_worker()
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """One API process and two idle workers. What a test has killed, frozen or added is put right after it."""
    fleet, client = shared_fleet, shared_fleet.client()
    fleet.await_idle(client)
    eventually(lambda: all(worker.has_loaded_trainer for worker in fleet.workers), 60)
    yield fleet
    for nodes, kept in ((fleet.apis, 1), (fleet.workers, 2)):
        while len(nodes) > kept:
            nodes.pop().kill()
    for node in (fleet.redis_node, *fleet.apis, *fleet.workers):
        node.send(signal.SIGCONT)
        if not node.alive:
            node.start()
    cancel_searches(client)


@pytest.fixture
def client(fleet):
    return fleet.client()

"""Workers as RQ sees them, and jobs that they must not run."""

import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from rq import Callback, Queue, SimpleWorker, Worker
from rq.serializers import JSONSerializer

from cnntune.runtime.queue.rq_job import OwnJob, OwnQueue, run_job
from cnntune.runtime.queue.rq_worker import RqWorker
from tests.fleet.audit import after_epoch, finishes_whole
from tests.fleet.conftest import LEASE_SECONDS
from tests.scripted import scripted_spec
from tests.servers import eventually

pytestmark = pytest.mark.slow

QUEUE = "cnntune-default-any"


def rq_info(fleet):
    command = [sys.executable, "-m", "rq.cli", "info", "--raw", "--url", fleet.env["CNNTUNE_REDIS_URL"]]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def states(fleet):
    return {worker.name: worker.get_state() for worker in Worker.all(fleet.redis)}


def test_rq_info_shows_queues_workers_and_a_job_that_outlasts_the_lease(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.2", epochs=1000, max_trials=1))
    busy = after_epoch(search).attempts[0].worker
    time.sleep(LEASE_SECONDS * 1.5)
    lines = rq_info(fleet)
    assert any(line.startswith(f"queue {QUEUE} 0, 1 executing") for line in lines), lines
    listed = {words[1]: words[5] for words in map(str.split, lines) if words[0] == "worker"}
    assert listed == {node.worker_id: "busy" if node.worker_id == busy else "idle" for node in fleet.workers}

    fleet.redis.flushall()
    eventually(lambda: states(fleet) == listed)
    search.cancel()
    eventually(lambda: states(fleet) == dict.fromkeys(listed, "idle"))


def test_heartbeats_go_on_when_the_workers_own_write_overtakes_its_return_to_redis(fleet, monkeypatch):
    worker = RqWorker(SimpleNamespace(id="returning"), [OwnQueue.of("other", fleet.redis, gpu=False)], lease_seconds=1)
    register, writes = SimpleWorker.register_birth, [lambda: worker.set_state("idle")]

    def overtaken(self):
        while writes:
            writes.pop()()
        register(self)

    monkeypatch.setattr(SimpleWorker, "register_birth", overtaken)
    worker.subscribe()
    try:
        eventually(lambda: fleet.redis.hexists(worker.key, "birth"), 10)
    finally:
        worker._ended.set()
        worker.register_death()


def test_a_worker_that_is_told_to_stop_leaves_rq_before_it_exits(fleet):
    leaving, staying = fleet.workers
    eventually(lambda: leaving.worker_id in states(fleet))
    leaving.send(signal.SIGTERM)
    assert leaving.process.wait(15) == 0
    assert set(states(fleet)) == {staying.worker_id}


def test_a_job_can_name_no_other_function_and_no_callback(fleet, client, tmp_path):
    marker = tmp_path / "was-run"
    pickling, plain = Queue(QUEUE, fleet.redis), Queue(QUEUE, fleet.redis, serializer=JSONSerializer)
    pickling.enqueue_call("os.mkdir", (str(marker),), job_id="cnntune-default-999999998")
    plain.enqueue_call("os.mkdir", (str(marker),), job_id="cnntune-default-999999999")
    plain.enqueue_call("cnntune.worker.runner.JobRunner.run", (999999997,), job_id="cnntune-default-999999997")
    for arguments in ((), ("1",), (10**40,), (1, 2)):
        plain.enqueue_call(run_job, arguments)
    # If the callback were called, its wrong arguments would fail the job, and leave it in Redis.
    own = plain.enqueue_call(run_job, (999999996,), on_success=Callback("os.getpid"))
    fleet.redis.rpush(plain.key, b"\xff\0", "cnntune-default-" + "9" * 40, "", "a:b c")

    finishes_whole(client.submit(scripted_spec()))
    eventually(lambda: not plain.count and not OwnJob.exists(own.id, fleet.redis))
    assert not marker.exists()
    assert all(worker.alive for worker in fleet.workers)

"""Redis, PostgreSQL and the API going away."""

import signal
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
from sqlalchemy import func, select

from cnntune.models.tables import SearchRow
from tests.fleet.audit import after_epoch, finishes_whole
from tests.fleet.conftest import LEASE_SECONDS
from tests.scripted import scripted_spec
from tests.servers import eventually

QUEUE_KEY = "rq:queue:cnntune-default-any"


def attempts(search):
    return [len(trial.attempts) for trial in search.trials()]


def test_a_job_lost_in_a_flush_is_sent_again_and_its_doubles_are_ignored(fleet, client):
    for worker in fleet.workers:
        worker.send(signal.SIGSTOP)
    eventually(lambda: not client.workers())
    search = client.submit(scripted_spec("epoch_seconds=0.1", max_trials=2))
    [job] = eventually(lambda: fleet.redis.lrange(QUEUE_KEY, 0, -1))
    fleet.redis.flushall()
    assert eventually(lambda: fleet.redis.lrange(QUEUE_KEY, 0, -1)) == [job]

    fleet.redis.rpush(QUEUE_KEY, job, job, job)
    for worker in fleet.workers:
        worker.send(signal.SIGCONT)
    finishes_whole(search)
    assert attempts(search) == [1, 1]


def test_a_redis_that_refuses_writes_is_not_called_healthy(fleet, client):
    fleet.redis.config_set("maxmemory", 1)
    try:
        assert eventually(lambda: client.health().problems) == ["The queue does not answer, or refuses jobs."]
    finally:
        fleet.redis.config_set("maxmemory", 0)
    eventually(lambda: client.health().status == "ok")


def test_work_goes_on_while_redis_is_dead_and_after_its_restart(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.05", max_trials=6))
    after_epoch(search)
    fleet.redis_node.kill()
    assert client.health().status == "degraded"
    finishes_whole(search)
    assert attempts(search) == [1] * 6

    fleet.redis_node.start()
    fleet.redis_node.await_port()
    eventually(lambda: client.health().status == "ok" and fleet.redis.info("clients")["blocked_clients"] == 2)
    finishes_whole(client.submit(scripted_spec()))


def test_trials_run_on_through_a_database_restart_longer_than_their_lease(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.2", epochs=6, max_trials=2))
    after_epoch(search)
    fleet.postgres.stop()
    try:
        answer = fleet.http().get("/v1/searches")
        time.sleep(LEASE_SECONDS * 2)
    finally:
        fleet.postgres.start()
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
    assert fleet.password not in answer.text
    finishes_whole(search)
    assert attempts(search) == [1, 1]


def test_an_api_killed_between_commit_and_enqueue_starts_the_search_once(fleet, client):
    def stored():
        with fleet.database.read() as session:
            return session.scalar(select(func.count()).where(SearchRow.name == "only once"))

    document = client.prepare(scripted_spec("only once"))
    with ThreadPoolExecutor() as threads:
        with psycopg.connect(fleet.database_url, autocommit=True) as connection:
            # The API commits the search, and then waits here for its turn to make jobs.
            connection.execute("SELECT pg_advisory_lock(%s)", [zlib.crc32(b"refill")])
            submission = threads.submit(client.submit, document)
            eventually(stored)
            assert not submission.done()
            fleet.apis[0].kill()
        fleet.apis[0].start()
        finishes_whole(submission.result())
    assert stored() == 1


def test_two_api_processes_are_one_service(fleet, client):
    fleet.add_api()
    clients, spec = [client, fleet.client(1)], scripted_spec("epoch_seconds=0.05", max_trials=6, parallel=1)
    with ThreadPoolExecutor() as threads:
        searches = list(threads.map(lambda each: each.submit(spec, idempotency_key="shared"), clients * 3))
    assert len({search.id for search in searches}) == 1
    fleet.apis[0].kill()
    finishes_whole(searches[1])
    assert attempts(searches[1]) == [1] * 6

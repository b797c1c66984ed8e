"""Workers that share no folder, on an S3 server."""

import signal
import time

import numpy as np
import pytest
from s3fs import S3FileSystem

from cnntune.runtime.settings import Settings
from cnntune.runtime.store import open_store
from cnntune.spec.errors import ConflictError
from tests.fleet.audit import after_epoch, finishes_whole
from tests.fleet.nodes import S3, Fleet
from tests.scripted import scripted_spec

CACHE_BYTES = 1_500_000


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3") / "server")
    yield server
    server.close()


@pytest.fixture(scope="module")
def bucket(s3):
    s3.await_port()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3.variables.items():
            patch.setenv(name, value)
        files = S3FileSystem(key="tests", secret=s3.secret, endpoint_url=s3.url, use_listings_cache=False)
        files.mkdir("bucket")
        yield files


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, s3):
    settings = {"store_url": "s3://bucket/team", "cache_gb": CACHE_BYTES / 1e9, "lease_seconds": 3}
    with Fleet(tmp_path_factory.mktemp("apart"), postgres=postgres, variables=s3.variables, **settings) as fleet:
        fleet.add_api()
        fleet.add_worker()
        fleet.add_worker()
        yield fleet


def megabyte(seed):
    return np.random.default_rng(seed).integers(0, 256, (250, 64, 64, 1), np.uint8), np.arange(250) % 2


def cached_bytes(node):
    return sum(file.stat().st_size for file in (node.folder / "cache" / "packs").glob("*/*"))


def test_a_copy_outlives_its_original(bucket, tmp_path):
    bucket.pipe("bucket/copies/a/digits", b"0123456789")
    store = open_store(Settings.load(home=tmp_path, store_url="s3://bucket/copies"))
    store.copy("a/digits", "b/digits")
    store.delete("a")
    content = store.read("b/digits", 0, 10)
    store.delete("b")
    assert content == b"0123456789"


def test_part_of_a_file_is_read_from_where_it_is_asked_for(bucket, tmp_path):
    bucket.pipe("bucket/parts/digits", b"0123456789")
    store = open_store(Settings.load(home=tmp_path, store_url="s3://bucket/parts"))
    parts = store.read("digits", 0, 4), store.read("digits", 3, 2)
    bucket.rm("bucket/parts/digits")
    assert parts == (b"0123", b"34")


def test_a_trial_moves_between_workers_and_deleting_empties_the_bucket(fleet, client, bucket, tmp_path):
    fleet.await_idle(client)
    stored = client.upload_dataset(megabyte(0), name="noise")
    search = client.submit(scripted_spec("epoch_seconds=0.4", epochs=5, max_trials=1), dataset=stored)
    leaving = fleet.worker(after_epoch(search).attempts[0].worker)
    leaving.send(signal.SIGTERM)
    with pytest.raises(ConflictError, match="in use"):
        search.delete()
    finishes_whole(search)
    fleet.workers.remove(leaving)
    trial = search.trial(1)
    assert len({attempt.worker for attempt in trial.attempts}) == 2
    assert "starts again" not in trial.log
    assert search.download_model(tmp_path / "best.keras").stat().st_size

    with pytest.raises(ConflictError, match="in use"):
        client.delete_dataset("noise")
    assert {name.split("/")[2] for name in bucket.find("bucket")} == {"uploads", "packs", "searches"}
    search.delete()
    client.delete_dataset("noise")
    assert bucket.find("bucket") == []


def test_a_workers_cache_stays_within_its_bound(fleet, client, bucket):
    for seed in (1, 2):
        search = client.submit(scripted_spec("epoch_seconds=0.05"), dataset=megabyte(seed))
        finishes_whole(search)
    worker = fleet.worker(search.trial(1).attempts[0].worker)
    assert 1_000_000 < cached_bytes(worker) <= CACHE_BYTES


def test_training_waits_for_a_frozen_store_rather_than_outrun_its_checkpoints(fleet, client, s3, bucket):
    search = client.submit(scripted_spec("epoch_seconds=0.1", epochs=25, max_trials=1), dataset=megabyte(2))
    after_epoch(search)
    s3.send(signal.SIGSTOP)
    time.sleep(2.2)
    thawed_at = time.time()
    s3.send(signal.SIGCONT)
    finishes_whole(search)
    trial = search.trial(1)
    assert len(trial.attempts) == 1
    assert sum(epoch.finished_at.timestamp() > thawed_at for epoch in trial.epochs) > 3

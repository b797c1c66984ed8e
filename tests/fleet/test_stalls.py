"""Long work that is not a trial, and searches that cannot go on."""

import os
import secrets
import zipfile

import pytest

from cnntune import InputError
from cnntune.models import chores, searches
from cnntune.models.queries import search_row
from cnntune.spec.errors import SearchFailedError
from tests.fleet.audit import after_epoch, finishes_whole
from tests.scripted import scripted_hypermodel, scripted_spec
from tests.servers import eventually

pytestmark = pytest.mark.slow


def code_on(workers):
    """Puts a new Python file on just these workers. Returns its name, and each worker's copy."""
    name = f"{secrets.token_hex(4)}.py"
    files = [worker.folder / "cache" / name for worker in workers]
    for file in files:
        file.touch()
    return name, files


def under_way(fleet, work):
    """Waits until a scripted trainer has begun its slow work, and removes the marker of that."""
    for marker in eventually(lambda: list(fleet.folder.glob(f"worker-*/cache/slow-{work}"))):
        marker.unlink()


def test_a_worker_without_the_code_leaves_the_search_to_the_other(fleet, client):
    able, lacking = fleet.workers
    name, _ = code_on([able])
    search = client.submit(scripted_hypermodel(f"needs={name} epoch_seconds=0.05", max_trials=5))
    finishes_whole(search)
    assert [trial.params["units"] for trial in search.trials()] == [11, 12, 13, 14, 15]
    assert {attempt.worker for trial in search.trials() for attempt in trial.attempts} == {able.worker_id}
    assert any(lacking.worker_id in warning and name in warning for warning in search.status().warnings)


def test_code_that_breaks_mid_search_pauses_it_and_costs_no_point(fleet, client):
    name, files = code_on(fleet.workers)
    search = client.submit(scripted_hypermodel(f"needs={name} epoch_seconds=0.1", max_trials=10))
    after_epoch(search)
    for file in files:
        file.unlink()
    with pytest.raises(SearchFailedError, match=f"{name} is missing"):
        search.wait(60)
    for file in files:
        file.touch()
    search.resume()
    finishes_whole(search)


def test_code_that_no_worker_can_load_at_the_start_is_bad_input(client):
    with pytest.raises(InputError, match=r"nowhere\.py is missing"):
        client.submit(scripted_hypermodel("needs=nowhere.py")).wait(60)


def test_a_fatal_error_ends_the_search_with_its_message(client):
    search = client.submit(scripted_spec("fault=fatal fault_units=12", max_trials=50, parallel=1))
    with pytest.raises(SearchFailedError, match=r"^The labels are upside down\.$"):
        search.wait(60)
    assert [trial.state for trial in search.trials()] == ["completed", "failed"]


def test_long_discovery_and_export_that_show_life_are_no_hang(fleet, client):
    trainers = [worker.trainer for worker in fleet.workers]
    specs = (scripted_hypermodel(f"slow={work} slow_seconds=4", max_trials=1) for work in ("discovery", "export"))
    for search in [client.submit(spec) for spec in specs]:
        finishes_whole(search)
    assert all(trainer.is_running() for trainer in trainers)
    under_way(fleet, "discovery")
    under_way(fleet, "export")


@pytest.mark.parametrize("works", [("discovery", "export"), ("measure",)])
def test_a_cancel_frees_a_worker_whatever_it_is_doing(fleet, client, works):
    started = []
    for work in works:
        started.append(client.submit(scripted_hypermodel(f"slow={work}", max_trials=1)))
        under_way(fleet, work)
    for search in started:
        search.cancel()
    fleet.await_idle(client)
    finishes_whole(client.submit(scripted_spec(max_trials=1)))
    assert not list((fleet.store / "scratch").iterdir())


def test_a_full_disk_is_named_and_the_search_goes_on_once_there_is_room(fleet, client):
    ballast = fleet.folder / "ballast"
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 300 << 20)
    search = client.submit(scripted_spec(f"fault=disk_full fault_epoch=2 fault_while={ballast}", max_trials=1))
    try:
        cause = eventually(lambda: len(search.trials()) and search.status().waiting_for)
    finally:
        ballast.unlink()
    assert f"The disk that holds {fleet.store} is full" in cause
    finishes_whole(search)


def test_a_lost_model_is_exported_again_and_keeps_its_test_score(fleet, client):
    def row():
        with fleet.database.read() as session:
            return search_row(session, search.id)

    search = client.submit(scripted_spec()).wait(60)
    before = row()
    (fleet.store / before.model_key).write_bytes(b"PK")
    chores.forget_model(fleet.database, search.id, before.model_key)
    searches.want_export(fleet.database, search.id, "default")
    with zipfile.ZipFile(fleet.store / eventually(lambda: row().model_key)) as model:
        assert float(model.read("score")) == before.best.score
    assert row().test == before.test

"""Full disks, network disks, read-only databases and killed processes."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from sqlalchemy import text

from cnntune import Client, DiskFullError, SetupError, UnavailableError
from cnntune.cli.stack.local import open_database
from cnntune.client.progress import SearchDisplay
from cnntune.models import tokens
from cnntune.models.database import Database
from cnntune.runtime import disk
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import FolderStore, clear_old_scratch, scratch
from cnntune.spec.states import SearchState
from tests.seeding import trial
from tests.servers import Server, environment, eventually, program


def test_a_full_disk_is_named_everywhere(api, seeder, monkeypatch, tmp_path, capsys):
    client = Client(api.url)
    home = str(api.service.settings.home)
    search = client.search(seeder.search([trial(1, 0.5)], state=SearchState.RUNNING, stop_reason=None))
    (tmp_path / "torn.zip").write_bytes(b"PK\3\4")
    with monkeypatch.context() as patch:
        patch.setattr(disk, "tempfile", SimpleNamespace(TemporaryFile=lambda dir: open("/dev/full", "wb")))  # noqa: SIM115, PTH123
        [problem] = eventually(lambda: [each for each in client.health().problems if home in each])
        assert (client.health().status, search.status().waiting_for) == ("degraded", problem)
        SearchDisplay(shown=True).update(search.status(), [])
        assert f"{home} is full" in capsys.readouterr().err
        with pytest.raises(DiskFullError, match=home):
            client.upload_dataset(tmp_path / "torn.zip")
        assert api.post("/v1/datasets", content=b"torn").status_code == 507
    eventually(lambda: client.health().status == "ok")


def test_a_full_disk_under_the_features_is_named_itself(api, monkeypatch):
    features = api.service.settings.home / "cache" / "features"
    features.mkdir(parents=True, exist_ok=True)

    def probe(dir):
        return Path("/dev/full" if Path(dir) == features else "/dev/null").open("wb")

    with monkeypatch.context() as patch:
        patch.setattr(disk, "tempfile", SimpleNamespace(TemporaryFile=probe))
        patch.setattr("os.fsync", lambda _: None)
        assert f"{features} is full" in eventually(api.service.lack_of_room)
    eventually(lambda: api.service.lack_of_room() is None)


def test_a_full_sqlite_database_names_its_folder(tmp_path):
    database = open_database(Settings.load(home=tmp_path / "a home"))
    with database.read() as session:
        session.execute(text("PRAGMA max_page_count = 1"))
    with pytest.raises(UnavailableError, match=f"{tmp_path}/a home full"):
        tokens.create(database, "long" * 9999, "read")


@pytest.mark.parametrize(("kind", "is_refused"), [("nfs4", True), ("fuse.sshfs", True), ("ext4", False)])
def test_a_home_on_a_network_disk_serves_one_machine(tmp_path, monkeypatch, kind, is_refused):
    mounts = [SimpleNamespace(mountpoint="/", fstype="nfs"), SimpleNamespace(mountpoint=str(tmp_path), fstype=kind)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    settings = Settings.load(home=tmp_path / "home")
    monkeypatch.setattr("socket.gethostname", lambda: "first")
    first = open_database(settings)
    open_database(settings).close()
    monkeypatch.setattr("socket.gethostname", lambda: "second")
    with pytest.raises(SetupError, match="in use on first") if is_refused else nullcontext():
        open_database(settings).close()
    first.close()
    monkeypatch.setattr("cnntune.runtime.disk._STARTING_SECONDS", 0)
    open_database(settings).close()


@pytest.mark.slow
def test_postgresql_keeps_the_urls_options_and_being_read_only_is_an_outage(postgres, tmp_path):
    url = postgres.new_database()
    database = open_database(Settings.load(home=tmp_path, database_url=f"{url}?options=-c%20statement_timeout%3D7000"))
    with database.read() as session:
        shown = [session.scalar(text(f"SHOW {name}_timeout")) for name in ("statement", "idle_in_transaction_session")]
        assert shown == ["7s", "5s"]
        session.execute(text("SET default_transaction_read_only = on"))
    with pytest.raises(UnavailableError, match="read-only"):
        tokens.create(database, "first", "read")
    assert tokens.create(database, "first", "read"), "a new connection is made"
    with pytest.raises(UnavailableError, match="read-only"):
        Database(f"{url}?options=-c%20default_transaction_read_only%3Don").revision()
    database.close()


def test_a_pools_name_must_fit_the_queue():
    with pytest.raises(SetupError, match="CNNTUNE_POOL: 'groß' cannot name a pool"):
        Settings.load(pool="groß")


def test_a_dead_process_leaves_no_scratch_and_a_live_one_keeps_its_own(tmp_path):
    store = FolderStore(tmp_path)
    with scratch(store) as own:
        own.touch()
        with subprocess.Popen([sys.executable, "-c", ""]) as ended:
            own.with_name(f"{own.name.rpartition('-')[0]}-{ended.pid}.keras").touch()
        clear_old_scratch(store)
        assert list(store.scratch_folder.iterdir()) == [own]


@pytest.mark.slow
def test_a_server_killed_in_an_import_leaves_nothing(tmp_path_factory):
    program("redis-server")
    home, temporary = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("t")
    server = Server(home, "--workers", "0", env=environment() | {"TMPDIR": str(temporary)})
    try:
        Client(server.url)._connection.json("POST", "/v1/datasets?source=builtin:digits&wait=false")
        family = psutil.Process(server.process.pid).children
        [importer] = eventually(lambda: [each for each in family() if "imports.process" in str(each.cmdline())])
        eventually(importer.children)
        # As in a long step that reports nothing.
        importer.suspend()
        left = family(recursive=True)
        [redis] = [each.cmdline() for each in family() if "--dir" in each.cmdline()]
        redis_folder = Path(redis[redis.index("--dir") + 1])
    finally:
        server.process.kill()
        server.process.wait()
    eventually(lambda: not [each for each in left if each.is_running() and each.status() != psutil.STATUS_ZOMBIE], 20)
    eventually(lambda: not [*home.glob("store/scratch/*"), *temporary.iterdir()] and not redis_folder.exists(), 20)

"""What a second account on the machine can reach of the stacks that these tests start. Only root can become one."""

import json
import os
import pwd
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from cnntune import AccessError, Client
from cnntune.models import tokens
from cnntune.models.database import Database
from cnntune.runtime.settings import Settings
from tests.fleet.audit import after_epoch
from tests.fleet.nodes import Node
from tests.scripted import scripted_spec
from tests.servers import CNNTUNE, environment, eventually, program
from tests.service.conftest import api_on

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another account")
NOBODY = pwd.getpwnam("nobody")


def as_nobody(*command):
    account = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
    return subprocess.run(command, **account, cwd="/", env={"PATH": os.defpath}, capture_output=True, text=True).stdout


def status_for_nobody(url, *options):
    return int(as_nobody(program("curl"), "-s", "-o", os.devnull, "-w", "%{http_code}", *options, url))


def reached_by_nobody(folder):
    """What is below the folder and can be read or written."""
    paths = [str(path) for path in folder.rglob("*")]
    assert paths
    script = 'for path; do if [ -r "$path" ] || [ -w "$path" ]; then echo "$path"; fi; done'
    return as_nobody("sh", "-c", script, "sh", *paths).split()


@pytest.fixture
def place():
    """Unlike pytest's own folders, it is open to all, as on a shared disk."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        for folder in (Path(name), Path(name, "home"), Path(name, "tmp")):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
        yield Path(name)


def assert_closed(process, url, search_id, *folders):
    search = f"{url}/v1/searches/{search_id}"
    reads = [f"{url}/v1/searches", f"{url}/v1/datasets", f"{url}/metrics", f"{search}/model"]
    assert [status_for_nobody(address) for address in reads] == [401] * len(reads)
    assert status_for_nobody(f"{search}/cancel", "-X", "POST") == status_for_nobody(search, "-X", "DELETE") == 401
    assert [path for folder in folders for path in reached_by_nobody(folder)] == []

    ports, socket_files = set(), set()
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            assert "cnt_" not in " ".join(member.cmdline())
            ports |= {each.laddr.port for each in member.net_connections("inet") if each.status == psutil.CONN_LISTEN}
            socket_files |= {each.laddr for each in member.net_connections("unix") if each.laddr}
    assert ports == {int(url.rpartition(":")[2])}
    assert [Path(name).parent.parent in folders for name in socket_files] == [True], "only Redis', checked above"


def test_a_run(place):
    (place / "spec.json").write_text(json.dumps(scripted_spec("epoch_seconds=0.2", epochs=1000)))
    command = [*CNNTUNE, "run", "spec.json", "--home", "home", "--workers", "1"]
    env = environment(scripted=True, token="cnt_for_a_fleet_elsewhere") | {"TMPDIR": str(place / "tmp")}
    run = Node(place, command, env)
    try:
        link = eventually(lambda: re.search(r"(http://\S+)/#/searches/(\w+)\?key=(\S+)\n", run.output))
        url, search_id, key = link.groups()
        after_epoch(Client(url).search(search_id))
        database = Database(Settings.load(home=place / "home").database)
        tokens.create(database, "colleague", "read")
        database.close()
        assert_closed(psutil.Process(run.process.pid), url, search_id, place / "home", place / "tmp")

        assert key in as_nobody("cat", str(run.log)), "the log is open to all, as a batch job's is"
        sign_in = [f"{url}/v1/sign-in", "-X", "POST", "-H", f"Authorization: Bearer {key}"]
        assert status_for_nobody(*sign_in) == 401
        assert "token" in json.loads(subprocess.check_output(["curl", "-s", "--noproxy", "*", *sign_in]))
        token = (place / "home" / "token").read_text()
        assert token not in run.output + (place / "home" / "cnntune.log").read_text()
    finally:
        run.process.terminate()
        run.process.wait(60)


def test_the_stack_behind_tune_and_client_local(place, monkeypatch):
    for name, value in (environment(scripted=True) | {"TMPDIR": str(place / "tmp")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", str(place / "tmp"))
    before = set(psutil.Process().children())
    with Client.local(workers=1, progress=False) as client:
        [stack] = set(psutil.Process().children()) - before
        assert_closed(stack, client.url, client.submit(scripted_spec()).wait(60).id, place / "tmp")


def test_a_home_that_is_everyones_folder_stays_so_and_holds_nothing_open(place):
    (place / "home").chmod(0o1777)
    with api_on(place / "home") as api:
        assert api.post("/v1/datasets?source=builtin:digits").is_success
        assert reached_by_nobody(place / "home") == []
    assert (place / "home").stat().st_mode & 0o7777 == 0o1777


def test_a_server_with_another_accounts_token_is_sent_nothing(place):
    with api_on(place / "home") as api:
        os.chown(place / "home" / "token", NOBODY.pw_uid, NOBODY.pw_gid)
        with pytest.raises(AccessError, match="this account"):
            Client(api.url).searches()

"""Private servers for tests and benchmarks, on loopback and in temporary folders."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from cnntune import ConflictError
from tests.real_data import ROOT
from tests.scripted import TRAINER

CNNTUNE = [sys.executable, "-P", "-m", "cnntune"]


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = str(debian[-1]) if debian else shutil.which(name)
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(look, seconds=60):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return found


def cancel_searches(client):
    for status in client.searches():
        if not status.state.ended:
            # It may have ended since it was listed.
            with suppress(ConflictError):
                client.search(status.id).cancel()


def environment(*, scripted=False, **settings):
    """The variables for a cnntune process: these `settings` in place of the developer's own CNNTUNE_* ones."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CNNTUNE_")}
    if scripted:
        inherited["PYTHONPATH"] = os.pathsep.join(filter(None, [inherited.get("PYTHONPATH"), str(ROOT)]))
        settings = {"trainer": TRAINER, **settings}
    return inherited | {f"CNNTUNE_{name.upper()}": str(value) for name, value in settings.items()}


class Postgres:
    """A PostgreSQL server in a folder of its own, which a test may stop, start and signal."""

    def __init__(self, password=None, options="-c fsync=off -c max_connections=300"):
        self._options = options
        self._login = f"cnntune:{password}" if password else "cnntune"
        self._programs = {name: program(name) for name in ("initdb", "pg_ctl")}
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="cnntune-postgres-", dir="/tmp"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = free_port()
        (self.folder / "password").write_text(password or "")
        auth = ["--auth=scram-sha-256", f"--pwfile={self.folder / 'password'}"] if password else ["--auth=trust"]
        self._run("initdb", *auth, "--username=cnntune", "--encoding=UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} {self._options}"
        self._run("pg_ctl", "start", "--wait", "-l", str(self.folder / "log"), "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def send(self, number):
        """To every process of the server: each is the leader of a group of its own."""
        postmaster = psutil.Process(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        postmaster.send_signal(number)
        for child in postmaster.children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def new_database(self, name=None):
        import psycopg

        name = name or f"test_{uuid.uuid4().hex}"
        server = f"postgresql://{self._login}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, name, *arguments):
        command = [self._programs[name], "-D", str(self.folder / "data"), *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, user=self._user, cwd=self.folder)


class Server:
    """`cnntune serve`, as a user starts it."""

    def __init__(self, home, *arguments, env, port=None):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.log = self.home / "serve.log"
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        with self.log.open("ab") as output:
            self._log_start = len(self.log.read_text())
            command = [*CNNTUNE, "serve", "--home", str(home), "--port", str(self.port), *arguments]
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        eventually(self._answers)
        self.token = (self.home / "token").read_text()
        self.headers = {"Authorization": f"Bearer {self.token}"}

    def link(self, page=""):
        """The printed link, which signs a browser in, to a page such as `datasets` or `new?dataset=builtin:digits`."""
        key = eventually(lambda: re.findall(r"key=([\w-]+)\n", self.log.read_text()[self._log_start :]))[0]
        return f"{self.url}/#/{page}{'&' if '?' in page else '?'}key={key}"

    def http(self):
        """Plain HTTP as the owner. The SDK needs no such help: `Client(server.url)` finds the token."""
        return httpx.Client(base_url=self.url, headers=self.headers, trust_env=False, verify=False, timeout=60)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def close(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(40)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

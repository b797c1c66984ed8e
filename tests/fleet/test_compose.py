"""docker-compose.yml, with each service run as a plain process. Only addresses, folders and the trainer are changed."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from cnntune import Client
from tests.fleet.audit import finishes_whole
from tests.fleet.nodes import Node
from tests.real_data import ROOT
from tests.scripted import scripted_spec
from tests.servers import Postgres, environment, free_ports, program

SECRETS = {"POSTGRES_PASSWORD": secrets.token_hex(12), "REDIS_PASSWORD": secrets.token_hex(12)}


def config(variables, *options):
    command = [program("docker-compose"), "--env-file", ".env.example", *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def services():
    answer = config(SECRETS, "--profile", "gpu")
    assert answer.returncode == 0, answer.stderr
    # It prints a file that can be read again, so a dollar sign is still escaped.
    return json.loads(answer.stdout.replace("$$", "$"))["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_secret(missing):
    answer = config({name: value for name, value in SECRETS.items() if name != missing})
    assert answer.returncode != 0
    assert missing in answer.stderr


def test_only_the_api_is_published_and_the_gpu_is_behind_a_profile(services):
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert services.keys() - json.loads(config(SECRETS).stdout)["services"].keys() == {"gpu-worker"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    commands = json.dumps([(service["command"], service.get("healthcheck")) for service in services.values()])
    assert not any(secret in commands for secret in SECRETS.values())


def test_credentials_and_mirrors_reach_the_containers():
    given = dict.fromkeys(["HF_TOKEN", "HF_ENDPOINT", "AWS_SESSION_TOKEN", "AWS_REQUEST_CHECKSUM_CALCULATION"], "set")
    services = json.loads(config(SECRETS | given, "--profile", "gpu").stdout)["services"]
    assert all(given.items() <= services[name]["environment"].items() for name in ("api", "worker", "gpu-worker"))


def test_every_image_is_a_stage_that_drops_root(services):
    stages = (ROOT / "Dockerfile").read_text().split("\nFROM ")
    unprivileged = {stage.split()[2] for stage in stages if "\nUSER 10001" in stage}
    assert {service["build"]["target"] for service in services.values() if "build" in service} == unprivileged


class Host:
    """Runs the file's services on this machine, with loopback addresses and temporary folders in place of theirs."""

    def __init__(self, services, folder, cleanup):
        self._services, self._folder, self._cleanup = services, folder, cleanup
        [server, *options], variables = services["postgres"]["command"], services["postgres"]["environment"]
        assert (server, variables["POSTGRES_USER"]) == ("postgres", "cnntune")
        self.postgres = Postgres(variables["POSTGRES_PASSWORD"], shlex.join(options))
        cleanup.callback(self.postgres.close)
        self.postgres.new_database(variables["POSTGRES_DB"])
        self.redis_port, self.api_port = free_ports(2)
        self._changes = {
            "@postgres:5432": f"@127.0.0.1:{self.postgres.port}",
            "@redis:6379": f"@127.0.0.1:{self.redis_port}",
            "-p 6379": f"-p {self.redis_port}",
            "0.0.0.0": "127.0.0.1",
            ":8000/": f":{self.api_port}/",
            "/srv/cnntune": str(folder / "store"),
            "/var/lib/cnntune": str(folder / "home"),
        }

    def start(self, name, *more, port=None):
        command = [*map(self._here, self._services[name]["command"]), *more]
        node = Node(self._folder / name, command, self._environment(name), port)
        self._cleanup.callback(node.kill)
        return node

    def run(self, name, *command):
        command = [self._here(word) for word in command or self._services[name]["command"]]
        return subprocess.run(command, env=self._environment(name), cwd=self._folder, capture_output=True, text=True)

    def healthy(self, name):
        kind, *command = self._services[name]["healthcheck"]["test"]
        if kind == "CMD-SHELL":
            command = ["sh", "-c", *command]
        return self.run(name, *command).returncode == 0

    def _environment(self, name):
        folders = [Path(sys.executable).parent, Path(program("pg_isready")).parent, os.environ["PATH"]]
        own = {key: self._here(value) for key, value in self._services[name]["environment"].items() if value}
        local = {"PATH": os.pathsep.join(map(str, folders)), "PGPORT": str(self.postgres.port)}
        return environment(scripted=True) | local | own

    def _here(self, text):
        if text == "8000":
            return str(self.api_port)
        for theirs, ours in self._changes.items():
            text = text.replace(theirs, ours)
        return text


def test_the_services_make_a_working_fleet(services, tmp_path):
    program("redis-server")
    with ExitStack() as cleanup:
        host = Host(services, tmp_path, cleanup)
        host.start("redis", "--bind", "127.0.0.1", "--port", host.redis_port, port=host.redis_port).await_port()
        assert host.run("migrate").returncode == 0
        assert not host.healthy("worker")
        workers = [host.start("worker"), host.start("gpu-worker")]
        api = host.start("api", port=host.api_port)
        token = host.run("migrate", "cnntune", "token", "create", "admin").stdout.strip()

        client = cleanup.enter_context(Client(api.await_port().url, token, progress=False))
        finishes_whole(client.submit(scripted_spec(require_gpu=True)))
        health = client.health()
        assert (health.status, health.queue, health.database) == ("ok", "redis", "postgresql")
        assert "NOAUTH" in host.run("api", "sh", "-c", "redis-cli -p 6379 ping").stdout
        assert all(host.healthy(name) for name in ("postgres", "redis", "api", "worker"))

        for node in (*workers, api):
            node.process.send_signal(signal.SIGTERM)
        assert [node.process.wait(30) for node in (*workers, api)] == [0, 0, 0]

"""A fleet of real processes on loopback, each of which can be killed, frozen and started again."""

import json
import os
import secrets
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
from redis import Redis

from cnntune import Client
from cnntune.models import tokens
from cnntune.models.database import Database
from tests.servers import CNNTUNE, Postgres, environment, eventually, free_port, free_ports, listens, program


class Node:
    """A process and its children, as if on a machine of their own."""

    def __init__(self, folder, command, env=None, port=None):
        self.folder, self.port = Path(folder), port
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "node.log"
        self._command, self._env = [str(word) for word in command], env
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "start_new_session": True}
            self.process = subprocess.Popen(self._command, env=self._env, cwd=self.folder, **options)

    def await_port(self):
        eventually(lambda: self._expect_alive() and listens(self.port))
        return self

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def output(self):
        """Since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def worker_id(self):
        """None until its trainer has loaded."""
        return next((json.loads(line)["worker"] for line in self.output.splitlines() if '"Ready' in line), None)

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def trainer(self):
        [child] = psutil.Process(self.process.pid).children()
        return child

    @property
    def has_loaded_trainer(self):
        """False while a trainer is replaced, though the worker is listed as idle all along."""
        children = psutil.Process(self.process.pid).children()
        return any(f"The trainer is process {child.pid}." in self.output for child in children)

    def send(self, number):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.process.wait()

    def _expect_alive(self):
        assert self.alive, self.log.read_text()
        return True


class Fleet:
    """PostgreSQL and Redis with passwords, a token, and as many API processes and scripted workers as are added."""

    def __init__(self, folder, *, postgres=None, variables=None, **settings):
        self.folder = Path(folder)
        self.password = secrets.token_hex(12)
        self.apis, self.workers = [], []
        with ExitStack() as self._cleanup:
            if postgres is None:
                postgres = Postgres(self.password)
                self._cleanup.callback(postgres.close)
            self.postgres, self.database_url = postgres, postgres.new_database()
            self.redis_node = self._start_redis()
            redis_url = f"redis://:{self.password}@127.0.0.1:{self.redis_node.port}/0"
            self.redis = self._cleanup.enter_context(Redis.from_url(redis_url))
            self.store = self.folder / "store"
            shared = {"database_url": self.database_url, "redis_url": redis_url, "store_url": self.store}
            self.env = environment(scripted=True, log_format="json", **shared | settings) | (variables or {})
            self.database = Database(self.database_url)
            self._cleanup.callback(self.database.close)
            self._migrate()
            self.token = tokens.create(self.database, "tests", "write")
            self._cleanup = self._cleanup.pop_all()

    def add_api(self):
        folder, port = self.folder / f"api-{len(self.apis)}", free_port()
        command = [*CNNTUNE, "serve", "--home", folder, "--port", port, "--workers", "0"]
        self.apis.append(self._node(folder, command, self.env, port))
        return self.apis[-1]

    def add_worker(self, *arguments, command=CNNTUNE):
        folder = self.folder / f"worker-{secrets.token_hex(3)}"
        command = [*command, "worker", "--home", folder, "--threads", "1", *(arguments or ["--cpu"])]
        self.workers.append(self._node(folder, command, self.env))
        return self.workers[-1]

    def client(self, api=0):
        return self._cleanup.enter_context(Client(self.apis[api].await_port().url, self.token, progress=False))

    def http(self, api=0):
        headers = {"Authorization": f"Bearer {self.token}"}
        session = httpx.Client(base_url=self.apis[api].url, headers=headers, trust_env=False, verify=False, timeout=30)
        return self._cleanup.enter_context(session)

    def worker(self, worker_id):
        return next(node for node in self.workers if node.worker_id == worker_id)

    def await_idle(self, client, seconds=60):
        def idle():
            listed = {worker.id for worker in client.workers() if worker.state == "idle"}
            return all(node.worker_id in listed for node in self.workers)

        eventually(idle, seconds)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _node(self, *arguments, **options):
        node = Node(*arguments, **options)
        self._cleanup.callback(node.kill)
        return node

    def _start_redis(self):
        port, settings = free_port(), self.folder / "redis.conf"
        self.folder.mkdir(parents=True, exist_ok=True)
        settings.write_text(f'bind 127.0.0.1\nport {port}\nsave ""\nrequirepass {self.password}\n')
        return self._node(self.folder / "redis", [program("redis-server"), settings], port=port).await_port()

    def _migrate(self):
        from cnntune.migrations.upgrade import upgrade

        upgrade(self.database)


class S3(Node):
    """SeaweedFS, with one bucket."""

    def __init__(self, folder):
        self.secret = secrets.token_hex(12)
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        identity = {"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": self.secret}]}
        folder.mkdir(parents=True)
        (folder / "s3.json").write_text(json.dumps({"identities": [{**identity, "actions": ["Admin"]}]}))
        options = {
            **ports,
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
            "dir": folder,
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.raftHashicorp": "true",
            "volume.max": 30,
            "volume.minFreeSpace": "100MiB",
        }
        command = [program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        self._ports = ports.values()
        # A young server waits ten seconds before it makes a second volume.
        super().__init__(folder, command, os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}, ports["s3.port"])

    def close(self):
        self.kill()
        for port in self._ports:
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    @property
    def variables(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

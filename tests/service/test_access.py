import subprocess

import httpx
import pytest

from cnntune import AccessError, Client
from tests.servers import CNNTUNE, Server, environment, eventually


def cnntune(*arguments):
    return subprocess.run([*CNNTUNE, *map(str, arguments)], capture_output=True, text=True, env=environment())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_tokens_only_this_machines_own_requests_pass(scripted_server, headers, status):
    assert (
        httpx.get(f"{scripted_server.url}/v1/searches", headers=headers, trust_env=False, verify=False).status_code
        == status
    )


def test_without_tokens_the_server_stays_on_loopback(tmp_path):
    refused = cnntune("serve", "--host", "0.0.0.0", "--port", 0, "--workers", 0, "--home", tmp_path)
    assert refused.returncode == 2
    assert "cnntune token create" in refused.stderr


def test_tokens_have_roles_and_can_be_revoked(tmp_path):
    def refused(action):
        try:
            action()
        except AccessError as error:
            return str(error)
        return None

    writer, reader = (
        cnntune("token", "create", role, "--role", role, "--home", tmp_path).stdout.strip()
        for role in ("write", "read")
    )
    with Server(tmp_path, "--workers", "0", env=environment()) as server:
        assert "needs a valid token" in refused(Client(server.url).searches)
        assert "needs a valid token" in refused(Client(server.url, "cnt_wrong").searches)
        assert "may only read" in refused(lambda: Client(server.url, reader).upload_dataset("builtin:digits"))
        assert Client(server.url, writer).upload_dataset("builtin:digits").samples == 1797
        assert len(Client(server.url, reader).datasets()) == 1
        cnntune("token", "revoke", "write", "--home", tmp_path)
        eventually(lambda: refused(Client(server.url, writer).searches))
    assert not [file for file in tmp_path.iterdir() if file.is_file() and writer.encode() in file.read_bytes()]

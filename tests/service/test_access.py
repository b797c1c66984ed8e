"""Tokens, and how the SDK finds its owner's. tests/fleet/test_other_accounts.py has what a second account meets."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from cnntune import AccessError, Client
from cnntune.runtime.home import home_token, prepare_home
from tests.servers import CNNTUNE, Server, environment, eventually, free_port
from tests.service.conftest import api_on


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
def test_the_homes_token_works_only_from_this_machines_own_pages(api, headers, status):
    assert api.get("/v1/searches", headers=headers).status_code == status


def test_every_route_but_health_needs_a_token(api):
    routes = api.get("/openapi.json").json()["paths"]
    with httpx.Client(base_url=api.url, trust_env=False, verify=False) as stranger:
        statuses = {
            (method, path): stranger.request(method, path).status_code for path in routes for method in routes[path]
        }
    assert ("get", "/metrics") in statuses
    assert {route: status for route, status in statuses.items() if status != 401} == {("get", "/healthz"): 200}


def test_a_browser_keeps_only_what_ends_with_the_server(tmp_path):
    def bearing(secret):
        return {"Authorization": f"Bearer {secret}"}

    with api_on(tmp_path) as api:
        key, token = api.owner.link_key, (tmp_path / "token").read_text()
        [kept] = {api.post("/v1/sign-in", headers=bearing(secret)).json()["token"] for secret in (key, token)}
        assert kept not in (key, token)
        assert api.get("/v1/searches", headers=bearing(kept)).status_code == 200
        assert api.get("/v1/searches", headers=bearing(key)).status_code == 401
    with api_on(tmp_path) as api:
        statuses = [api.post("/v1/sign-in", headers=bearing(secret)).status_code for secret in (key, kept, token)]
        assert statuses == [401, 401, 200]


@contextmanager
def impostor(port, answer):
    """Listens on the port, answers each path with `answer(path)`, and gives the list of all that it was sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            heard.append(f"{self.requestline}\n{self.headers}")
            body = answer(self.path)
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield heard
        finally:
            server.shutdown()


def only_greetings(heard):
    return heard and all(request.startswith("GET /greeting?") and "cnt_" not in request for request in heard)


@pytest.mark.parametrize("kind", ["some other program", "names our home", "passes our server's answer on"])
def test_what_is_not_the_homes_own_server_gets_neither_token_nor_data(api, kind):
    answers = {
        "some other program": lambda path: b"<html>",
        "names our home": lambda path: json.dumps({"home": api.owner.home.as_uri(), "proof": "é"}).encode(),
        "passes our server's answer on": lambda path: api.get(path).content,
    }
    port = free_port()
    with impostor(port, answers[kind]) as heard, pytest.raises(AccessError, match="CNNTUNE_TOKEN"):
        Client(f"localhost:{port}").upload_dataset("builtin:digits")
    assert only_greetings(heard)


def test_nor_does_what_takes_the_port_after_our_server(tmp_path):
    with api_on(tmp_path) as api:
        client = Client(api.url)
        assert client.searches() == []
    with impostor(httpx.URL(api.url).port, lambda path: b"{}") as heard, pytest.raises(AccessError):
        client.searches()
    assert only_greetings(heard)


def test_anyones_server_tells_its_health(api):
    port = free_port()
    with impostor(port, lambda path: api.get(path).content) as heard:
        assert Client(f"localhost:{port}").health().status == "ok"
    assert "cnt_" not in "".join(heard)


@pytest.mark.parametrize("harm", [lambda file: file.chmod(0o644), lambda file: file.write_text("")])
def test_a_token_that_was_exposed_or_damaged_is_replaced(tmp_path, harm):
    prepare_home(tmp_path)
    first = home_token(tmp_path)
    assert home_token(tmp_path) == first
    harm(tmp_path / "token")
    assert first != home_token(tmp_path) == (tmp_path / "token").read_text() != ""
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600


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
        assert Client(server.url).searches() == [], "the owner still needs no set-up"
        assert "needs a valid token" in refused(Client(server.url, "cnt_wrong").searches)
        assert "may only read" in refused(lambda: Client(server.url, reader).upload_dataset("builtin:digits"))
        assert Client(server.url, writer).upload_dataset("builtin:digits").samples == 1797
        assert len(Client(server.url, reader).datasets()) == 1
        cnntune("token", "revoke", "write", "--home", tmp_path)
        eventually(lambda: refused(Client(server.url, writer).searches))
    assert not [file for file in tmp_path.iterdir() if file.is_file() and writer.encode() in file.read_bytes()]

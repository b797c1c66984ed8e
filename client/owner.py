"""Lets an account reach its own servers on this machine with no set-up.

Any account can listen on a free port, also on one that our server has just left. So on each new connection the server
must first name its home, and prove that it knows the token there. Only then does it get that token, or any data.
"""

import hmac
import os
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import httpcore
import httpx

from cnntune.spec.errors import AccessError
from cnntune.spec.wire.greeting import GREETING_PATH, TOKEN_FILE, TOKEN_PREFIX, Greeting, proof_of

_GREETING_SECONDS = 90
"""As long as for any other answer, because a stack that is starting listens well before it answers."""


class OwnerTransport(httpx.HTTPTransport):
    """Sends the home's token in place of any other. Raises AccessError if the server is not this account's."""

    def __init__(self) -> None:
        # This transport speaks only plain HTTP, so no certificates need loading.
        super().__init__(verify=False)
        self._token = ""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.headers.pop("Authorization", None)
        request.extensions["trace"] = self._on_event
        try:
            return super().handle_request(request)
        except AccessError:
            if request.url.path != "/healthz":
                raise
        # Anyone's server may be asked for its health, on a connection that is not used again.
        del request.extensions["trace"]
        request.headers["Connection"] = "close"
        return super().handle_request(request)

    def _on_event(self, name: str, details: dict[str, Any]) -> None:
        """HTTPcore's trace hook, which is the one way to act on a new connection before its first request."""
        if name == "connection.connect_tcp.complete":
            self._token = _greet(details["return_value"])
        elif name == "http11.send_request_headers.started":
            details["request"].headers.append((b"Authorization", f"Bearer {self._token}".encode()))


def _greet(stream: httpcore.NetworkStream) -> str:
    """The token of the server at the other end, once that has proved to know it."""
    host, port = stream.get_extra_info("server_addr")[:2]
    challenge = secrets.token_hex(16)
    url = httpcore.URL(f"http://localhost:{port}{GREETING_PATH}?challenge={challenge}")
    connection = httpcore.HTTP11Connection(url.origin, stream)
    answer = connection.request("GET", url, extensions={"timeout": {"read": _GREETING_SECONDS}})
    try:
        greeting = Greeting.model_validate_json(answer.content)
        token = _own_token(greeting.home)
    except (ValueError, OSError):
        token = None
    if token and hmac.compare_digest(greeting.proof.encode(), proof_of(token, challenge, host, port).encode()):
        return token
    connection.close()
    raise AccessError(
        f"What listens on port {port} is not a cnntune server that this account started here, so it needs a valid "
        "token. Set CNNTUNE_TOKEN to one from its owner, or CNNTUNE_URL to a server of your own."
    )


def _own_token(home_url: str) -> str | None:
    """The token in a home, if that file belongs to this account and looks like a home's token."""
    file = Path(os.fsdecode(unquote_to_bytes(home_url.removeprefix("file://"))), TOKEN_FILE)
    if not file.is_file() or file.stat().st_uid != os.geteuid():
        return None
    with file.open() as content:
        token = content.readline(200).strip()
    if not token.startswith(TOKEN_PREFIX):
        return None
    return token

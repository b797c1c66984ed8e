"""Decides who may make a request: tokens where there are any, and otherwise only this machine's own programs."""

import ipaddress
import time
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from cnntune.api.problems import problem
from cnntune.models import tokens
from cnntune.models.database import Database
from cnntune.spec.errors import UnavailableError

_REREAD_SECONDS = 1.0
"""So a revoked token works for this long at most."""
_PROTECTED = ("/v1/", "/metrics")
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, database: Database, *, use_tokens: bool) -> None:
        self._app = app
        self._database = database
        self._use_tokens = use_tokens
        self._roles: dict[str, str | None] = {}
        self._read_at = float("-inf")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if "\0" in path or b"%00" in request.scope["query_string"]:
            return problem(400, "The address holds a NUL character.")
        try:
            roles = await self._current_roles()
        except UnavailableError as error:
            return problem(503, str(error))
        if not roles:
            return _refuse_foreign(request)
        if not path.startswith(_PROTECTED):
            return None
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        role = roles.get(tokens.digest(secret.strip())) if scheme.lower() == "bearer" else None
        if role is None:
            mend = "This server needs a valid token: set CNNTUNE_TOKEN, or send `Authorization: Bearer TOKEN`."
            return problem(401, mend, headers=_CHALLENGE)
        if role != "write" and request.method not in ("GET", "HEAD"):
            return problem(403, "This token may only read. Use one made with `--role write`.")
        request.state.role = role
        return None

    async def _current_roles(self) -> dict[str, str | None]:
        if self._use_tokens and time.monotonic() - self._read_at > _REREAD_SECONDS:
            rows = await run_in_threadpool(tokens.every, self._database)
            self._roles = {row.secret_hash: None if row.revoked else row.role for row in rows}
            self._read_at = time.monotonic()
        return self._roles


def _refuse_foreign(request: Request) -> Response | None:
    """A web page elsewhere can make the user's browser call this server, directly or by rebinding its own name."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    with suppress(ValueError):
        if is_loopback(urlsplit(f"//{host}").hostname or "") and origin in (None, f"http://{host}"):
            return None
    return problem(403, "Without tokens, this server answers only at localhost. Run `cnntune token create NAME`.")

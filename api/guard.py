"""Decides who may make a request. All but the few public routes need a token: the home's own, or an issued one."""

import asyncio
import time
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cnntune.api.owner import Owner, is_loopback, may_be_another_account
from cnntune.api.problems import problem
from cnntune.models import tokens
from cnntune.models.database import Database
from cnntune.spec.errors import UnavailableError
from cnntune.spec.wire.greeting import GREETING_PATH, Greeting, proof_of

_REREAD_SECONDS = 1.0
"""How often the tokens are read from the database, and so how long a revoked one can still work."""
_PUBLIC = ("/", "/docs", "/openapi.json", "/healthz")
"""The routes that need no token. Like the dashboard's files, they tell nothing of what is stored."""
_DASHBOARD_FILES = "/static/"
_SIGN_IN_PATH = "/v1/sign-in"
_NEEDS_TOKEN = (
    "This server needs a valid token: set CNNTUNE_TOKEN, or send `Authorization: Bearer TOKEN`. "
    "Its owner's is the file `token` in its home, and `cnntune token create NAME` makes one for someone else."
)


class Guard:
    """The middleware that checks tokens. It sets `request.state.role`: None on a public route without a token."""

    def __init__(self, app: ASGIApp, database: Database, owner: Owner) -> None:
        self._app = app
        self._database = database
        self._owner = owner
        # Digests are compared, so the time that a comparison takes says nothing about a secret.
        self._owners_digests = {tokens.digest(owner.token), tokens.digest(owner.session)}
        self._roles: dict[str, str] = {}
        self._read_at = float("-inf")
        self._reading: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None
        if scope["type"] == "http":
            try:
                answer = await self._own_answer(Request(scope))
            except UnavailableError as error:
                answer = problem(503, str(error))
        await (answer or self._app)(scope, receive, send)

    async def _own_answer(self, request: Request) -> Response | None:
        """A refusal, a greeting or a sign-in's answer. None lets the request through to its route."""
        path = request.scope["path"]
        if "\0" in path or b"%00" in request.scope["query_string"]:
            return problem(400, "The address holds a NUL character.")
        if path == GREETING_PATH and _is_local(request):
            return self._greet(request)
        if path == _SIGN_IN_PATH and request.method == "POST":
            return await self._sign_in(request)
        request.state.role = await self._role(request)
        if path in _PUBLIC or path.startswith(_DASHBOARD_FILES):
            return None
        if request.state.role is None:
            return self._refuse(request)
        if request.state.role != "write" and request.method not in ("GET", "HEAD"):
            return problem(403, "This token may only read. Use one made with `--role write`.")
        return None

    def _greet(self, request: Request) -> Response:
        proof = proof_of(self._owner.token, request.query_params.get("challenge", ""), *request.scope["server"])
        return JSONResponse(Greeting(home=self._owner.home.absolute().as_uri(), proof=proof).model_dump())

    async def _sign_in(self, request: Request) -> Response:
        """Answers with the token that a browser is to keep, which is never the home's own."""
        if self._is_owner(request) or await self._has_owners_link(request):
            return JSONResponse({"token": self._owner.session})
        if await self._role(request):
            return JSONResponse({"token": _secret(request)})
        return self._refuse(request)

    async def _role(self, request: Request) -> str | None:
        if not _secret(request):
            return None
        if self._is_owner(request):
            return "write"
        if time.monotonic() - self._read_at > _REREAD_SECONDS:
            # Requests share one read. Otherwise a server that has fallen behind would make one for each that waits.
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read_roles())
            await asyncio.shield(self._reading)
        return self._roles.get(_digest(request))

    async def _read_roles(self) -> None:
        rows = await run_in_threadpool(tokens.every, self._database)
        self._roles = {row.secret_hash: row.role for row in rows if not row.revoked}
        self._read_at = time.monotonic()

    def _is_owner(self, request: Request) -> bool:
        return _digest(request) in self._owners_digests and _is_local(request)

    async def _has_owners_link(self, request: Request) -> bool:
        if _digest(request) != tokens.digest(self._owner.link_key) or not _is_local(request):
            return False
        ports = request.scope["client"][1], request.scope["server"][1]
        return not await run_in_threadpool(may_be_another_account, *ports)

    def _refuse(self, request: Request) -> Response:
        if _digest(request) in self._owners_digests:
            return problem(403, "A home's own token works only at localhost. Run `cnntune token create NAME`.")
        return problem(401, _NEEDS_TOKEN, headers={"WWW-Authenticate": "Bearer"})


def _secret(request: Request) -> str:
    """The request's bearer token, or "" if it has none."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return ""
    return secret.strip()


def _digest(request: Request) -> str:
    return tokens.digest(_secret(request))


def _is_local(request: Request) -> bool:
    """Whether a request comes from this machine, and not from a foreign web page through the user's browser."""
    host = request.headers.get("host", "")
    origin = request.headers.get("origin")
    try:
        named = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(request.scope["client"][0]) and is_loopback(named) and origin in (None, f"http://{host}")

"""HTTP with retries, and problem documents as exceptions."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from cnntune.client.owner import OwnerTransport
from cnntune.spec.errors import CnntuneError, InputError, UnavailableError
from cnntune.spec.wire.http_errors import error_of
from cnntune.spec.wire.payloads import ProblemDocument

Result = TypeVar("Result")

_CONNECT_SECONDS = 5
_READ_SECONDS = 90
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 2
"""The pause between tries doubles up to this. A shorter one finds a restarted server sooner, and loads it more."""
NO_READ_LIMIT = httpx.Timeout(None, connect=_CONNECT_SECONDS)
"""For work that takes as long as it takes, such as storing a large upload or converting a model."""
_FIRST_CONTACT_SECONDS = 2.0
"""The retries' limit for a server that has never answered: that is more likely a wrong address than a restart."""
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Connection:
    """An HTTP client that tries again while the server is away, so every request must be safe to send twice."""

    def __init__(
        self, url: str, token: str | None, retry_seconds: float, transport: httpx.BaseTransport | None
    ) -> None:
        # The dashboard's link will do as an address.
        self.url = url.partition("#")[0].rstrip("/")
        if "://" not in self.url:
            self.url = f"http://{self.url}"
        if token and not (token.isascii() and token.strip().isprintable()):
            raise InputError("This is not a token. `cnntune token create NAME` makes one.", "token")
        headers = {}
        if token:
            headers["Authorization"] = f"Bearer {token.strip()}"
        try:
            is_local = httpx.URL(self.url).host in _THIS_MACHINE
            if is_local and self.url.startswith("http:") and not token and transport is None:
                transport = OwnerTransport()
            self._http = httpx.Client(
                base_url=self.url,
                headers=headers,
                timeout=httpx.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
                transport=transport,
                # A proxy cannot reach this machine's loopback, and plain HTTP needs no certificates loaded.
                trust_env=not is_local,
                verify=self.url.startswith("https"),
            )
        except httpx.InvalidURL as error:
            raise InputError(f"{error}. Give one such as http://localhost:8000.", "url") from None
        self._retry_seconds = retry_seconds
        self._has_answered = False
        self.on_failure: Callable[[], None] = lambda: None
        """Called after each failed try. It may raise a better error, and so end the retries."""

    def json(self, method: str, path: str, *, body: Callable[[], Iterable[bytes]] | None = None, **options: Any) -> Any:
        """Sends a request, and returns the parsed answer. `body` makes a streamed body, anew for each try."""

        def once() -> Any:
            content = body() if body else None
            response = self._checked(self._http.request(method, path, content=content, **options))
            if not response.content:
                return None
            try:
                return response.json()
            except ValueError:
                raise CnntuneError(f"{self.url} is not a cnntune server.") from None

        return self._retrying(once)

    def pages(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Yields each page of a list."""
        page = self.json("GET", path, params=query)
        yield page
        while page["next_cursor"]:
            page = self.json("GET", path, params={**query, "cursor": page["next_cursor"]})
            yield page

    def items(self, path: str, **query: Any) -> list[Any]:
        """The items of all the pages of a list."""
        return [item for page in self.pages(path, **query) for item in page["items"]]

    def download(self, path: str, target: Path, method: str = "GET", **options: Any) -> Path:
        """Saves an answer as a file. An earlier file stays as it was until the new one is whole."""
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")

        def once() -> Path:
            with self._http.stream(method, path, **options) as response:
                self._checked(response)
                target.parent.mkdir(parents=True, exist_ok=True)
                try:
                    with partial.open("wb") as file:
                        file.writelines(response.iter_bytes())
                    partial.replace(target)
                finally:
                    partial.unlink(missing_ok=True)
            return target

        return self._retrying(once)

    def close(self) -> None:
        self._http.close()

    def _retrying(self, action: Callable[[], Result]) -> Result:
        failing_since = None
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return action()
            except (httpx.TransportError, UnavailableError) as error:
                self.on_failure()
                failing_since = failing_since or time.monotonic()
                patience = self._retry_seconds
                if not self._has_answered:
                    patience = min(patience, _FIRST_CONTACT_SECONDS)
                if time.monotonic() - failing_since < patience:
                    time.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
                elif isinstance(error, UnavailableError):
                    raise
                else:
                    mend = "Start it with `cnntune serve`, or set CNNTUNE_URL."
                    raise UnavailableError(f"No cnntune server answers at {self.url} ({error}). {mend}") from None

    def _checked(self, response: httpx.Response) -> httpx.Response:
        self._has_answered = True
        if response.is_success:
            return response
        try:
            document = ProblemDocument.model_validate_json(response.read())
        except ValidationError:
            detail = f"{self.url} answered {response.status_code} {response.reason_phrase}."
            document = ProblemDocument(title=response.reason_phrase, status=response.status_code, detail=detail)
        raise error_of(document)


def segment(text: str) -> str:
    """A name or an id as one part of a URL's path. Dots are escaped too, since `..` would go up a level."""
    return quote(text, safe="").replace(".", "%2E")

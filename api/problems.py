"""Every error as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cnntune.runtime.disk import is_disk_full, no_room_message
from cnntune.runtime.logs import redact
from cnntune.spec.errors import CnntuneError, Fault, InputError
from cnntune.spec.text.validation import faults_of
from cnntune.spec.wire.http_errors import status_of
from cnntune.spec.wire.payloads import ProblemDocument

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {"4XX": {"model": ProblemDocument, "description": "A problem document"}}

log = logging.getLogger(__name__)


def problem(
    status: int, detail: str, faults: Sequence[Fault] = (), headers: Mapping[str, str] | None = None
) -> Response:
    """An answer that holds a problem document."""
    document = ProblemDocument(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(faults))
    retry = {}
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        retry["Retry-After"] = "1"
    return Response(json.dumps(document.model_dump()), status, {**retry, **(headers or {})}, MEDIA_TYPE)


def answer_errors(app: FastAPI) -> None:
    """Makes the app answer every exception with a problem document."""
    for kind in (CnntuneError, RequestValidationError, HTTPException, OSError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # FastAPI starts each place with "query", "path" or "body", which users need not see.
        located = [{**each, "loc": each["loc"][1:] or ("body",)} for each in error.errors()]
        error = InputError(faults=faults_of(located, dict.fromkeys(each["loc"][0] for each in located)))
    if isinstance(error, InputError):
        return problem(status_of(error), str(error), error.faults)
    if isinstance(error, CnntuneError):
        return problem(status_of(error), redact(str(error)))
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, ClientDisconnect):
        return problem(HTTPStatus.BAD_REQUEST, "The request was broken off.")
    if isinstance(error, OSError):
        log.error("The file store failed: %s", error)
        if is_disk_full(error):
            folder = request.app.state.service.store.scratch_folder.parent
            return problem(HTTPStatus.INSUFFICIENT_STORAGE, no_room_message(folder))
        if isinstance(error, PermissionError):
            return problem(HTTPStatus.INTERNAL_SERVER_ERROR, redact(f"The file store refused: {error}"))
        return problem(HTTPStatus.SERVICE_UNAVAILABLE, "The file store failed. The server's log has the cause.")
    return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "This is a bug in cnntune. The server's log has the traceback.")

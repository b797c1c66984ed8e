"""Which HTTP status stands for which error, in both directions."""

from cnntune.spec.errors import (
    AccessError,
    CnntuneError,
    ConflictError,
    DiskFullError,
    InputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from cnntune.spec.wire.payloads import ProblemDocument

_ERRORS: dict[int, type[CnntuneError]] = {
    413: TooLargeError,
    422: InputError,
    400: InputError,
    401: AccessError,
    403: AccessError,
    404: NotFoundError,
    409: ConflictError,
    503: UnavailableError,
    502: UnavailableError,
    504: UnavailableError,
    507: DiskFullError,
}


def status_of(error: CnntuneError) -> int:
    """The first status in the table whose class the error has, or else 500."""
    return next((status for status, kind in _ERRORS.items() if isinstance(error, kind)), 500)


def error_of(document: ProblemDocument) -> CnntuneError:
    kind = _ERRORS.get(document.status, CnntuneError)
    if issubclass(kind, InputError):
        return kind(document.detail, faults=document.errors)
    return kind(document.detail)

"""Searches as answers. A confusion matrix is stored sparsely, and its dense form is only ever streamed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from sqlalchemy.orm import Session

from cnntune.api.payloads import search_payloads
from cnntune.api.service import Service
from cnntune.models import evaluations
from cnntune.models.queries import search_and_time
from cnntune.spec.wire.payloads import Detail, SearchStatus
from cnntune.spec.wire.reports import Evaluation

_MEDIA_TYPE = "application/json"
_CHUNK_BYTES = 1 << 20
"""The size of a streamed answer's pieces. An answer with fewer cells than this is sent whole."""


def read_status(service: Service, search_id: str, *, brief: bool = False) -> SearchStatus:
    """A search, with no dense confusion matrix. `brief` leaves only the scores of its test results."""
    with service.database.read() as session:
        search, at = search_and_time(session, search_id)
        [status] = search_payloads(session, [search], at, service.lack_of_room)
        if brief:
            return status
        return _with_details(session, status)


def status_answer(service: Service, search_id: str, detail: Detail, code: int = 200) -> Response:
    """One search as an HTTP answer with this status `code`."""
    status = read_status(service, search_id, brief=detail == "brief")
    return _answer(_status_json(status, detail), [status], detail, code)


def page_answer(service: Service, statuses: list[SearchStatus], next_cursor: str | None, detail: Detail) -> Response:
    """A page of searches as an HTTP answer."""

    def parts() -> Iterator[bytes]:
        yield b'{"items":['
        for index, status in enumerate(statuses):
            if index:
                yield b","
            if detail != "brief":
                with service.database.read() as session:
                    status = _with_details(session, status)
            yield from _status_json(status, detail)
        yield b'],"next_cursor":%b}' % to_json(next_cursor)

    return _answer(parts(), statuses, detail, 200)


def _with_details(session: Session, status: SearchStatus) -> SearchStatus:
    """Adds the matrix's cells, the classes' reports and the mistakes."""
    summary = status.evaluation
    if summary is None:
        return status
    details = evaluations.details(session, status.id)
    return status.model_copy(update={summary.split: Evaluation.model_validate({**dict(summary), **details})})


def _answer(parts: Iterator[bytes], statuses: Sequence[SearchStatus], detail: Detail, code: int) -> Response:
    cells = sum(len(status.classes) ** 2 for status in statuses if status.test)
    if detail == "brief" or cells < _CHUNK_BYTES:
        return Response(b"".join(parts), code, media_type=_MEDIA_TYPE)
    return StreamingResponse(_in_chunks(parts), code, media_type=_MEDIA_TYPE)


def _status_json(status: SearchStatus, detail: Detail) -> Iterator[bytes]:
    """A search's JSON in pieces. The dense matrix is spliced in as text, in place of each object's closing brace."""
    if detail != "full" or status.test is None or not status.test.confusion_cells:
        yield status.model_dump_json().encode()
        return
    yield status.model_dump_json(exclude={"test"}).encode()[:-1] + b',"test":'
    yield status.test.model_dump_json(exclude={"confusion_matrix"}).encode()[:-1] + b',"confusion_matrix":['
    yield from _dense_rows(status.test.confusion_cells, len(status.classes))
    yield b"]}}"


def _dense_rows(cells: Iterable[tuple[int, int, int]], size: int) -> Iterator[bytes]:
    """The matrix's rows as JSON. Runs of zeros are made as text, so the work grows with the cells that are not 0."""
    rows = defaultdict(list)
    for true, predicted, count in sorted(cells):
        rows[true].append((predicted, count))
    for true in range(size):
        text = bytearray()
        written = 0
        for predicted, count in rows[true]:
            text += b"0," * (predicted - written) + b"%d," % count
            written = predicted + 1
        text += b"0," * (size - written)
        if true:
            yield b","
        yield b"[%b]" % bytes(text[:-1])


def _in_chunks(parts: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)

"""A search's models: downloaded in each format, or asked about one file."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from cnntune.api import stored_models
from cnntune.api.bodies import FILE_BODY, ReceivedFile, received
from cnntune.api.routes.parameters import SearchId, TrialNumber
from cnntune.api.service import Service, TheService
from cnntune.spec.errors import InputError, NotFoundError, TooLargeError

router = APIRouter(prefix="/v1/searches/{search_id}", tags=["results"])

MAX_SAMPLE_BYTES = 100 << 20

ModelFormat = Literal["keras", "onnx", "tflite"]
Format = Annotated[
    ModelFormat,
    Query(
        alias="format",
        description="The model's format: `keras`, `onnx` or `tflite`. That of `search.deploy` gives the file that was "
        "scored, and converting to another can take a minute.",
    ),
]
FileName = Annotated[
    str,
    Query(
        min_length=1, max_length=300, description="The name of the file in the body, whose ending tells how to read it."
    ),
]
Int8 = Annotated[bool, Query(description="True stores the weights in 8 bits. It is for `onnx` and `tflite`.")]


@router.get("/model", response_class=StreamingResponse)
async def download_model(
    service: TheService, search_id: SearchId, kind: Format = "keras", int8: Int8 = False
) -> StreamingResponse:
    """Downloads the best model so far. One that is not exported yet waits for a free worker, and answers 503 after 45
    s, or 180 s with `search.deploy`.
    """
    deployed = None
    if not int8:
        deployed = await stored_models.deployed_file(service, search_id, kind, None)
    model = deployed or await stored_models.winner_model(service, search_id)
    return await run_in_threadpool(_model_download, service, search_id, model, f"best.{kind}", int8)


@router.get("/trials/{number}/model", response_class=StreamingResponse)
async def download_trial_model(
    service: TheService, search_id: SearchId, number: TrialNumber, kind: Format = "keras", int8: Int8 = False
) -> StreamingResponse:
    """Downloads the model of one trial whose weights are kept. The first request waits for a free worker to export it,
    as for the best model.
    """
    deployed = None
    if not int8:
        deployed = await stored_models.deployed_file(service, search_id, kind, number)
    model = deployed or await stored_models.trial_model(service, search_id, number)
    return await run_in_threadpool(_model_download, service, search_id, model, f"trial{number}.{kind}", int8)


@router.post("/predict", openapi_extra=FILE_BODY)
async def predict(
    request: Request,
    service: TheService,
    search_id: SearchId,
    name: FileName = "upload",
    timeline: Annotated[
        bool, Query(description="True answers with a long recording's `events`, `length` and `unit`.")
    ] = False,
) -> dict[str, Any]:
    """Gives the winner's answer for the one file in the body, of up to 100 MiB. The answer is as an item of `cnntune
    predict --json`.
    """
    async with received_sample(service, request, name) as body:

        async def ask() -> dict[str, Any]:
            model = await stored_models.winner_model(service, search_id)
            limits = service.settings.limits
            return await run_in_threadpool(service.models.predict, model, body.path, name, limits, timeline=timeline)

        try:
            return await ask()
        except NotFoundError:
            # A better model has replaced this one meanwhile. If the search itself is gone, the second try says so.
            return await ask()


def received_sample(service: Service, request: Request, name: str) -> AbstractAsyncContextManager[ReceivedFile]:
    """The body as a file with the suffix of `name`."""
    found = re.search(r"\.[A-Za-z0-9]{1,10}\Z", name)
    suffix = found[0] if found else ""
    return received(service, request, _check_size, "one sample's file", suffix)


def _check_size(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        mend = "Download the model, and use `cnntune predict`."
        raise TooLargeError(f"A file to predict on may be {MAX_SAMPLE_BYTES >> 20} MiB at most. {mend}", "body")


def _model_download(service: Service, search_id: str, model: Path, name: str, int8: bool) -> StreamingResponse:
    """The model as a download of this name, converted if the name's suffix asks for that."""
    if Path(name).suffix != model.suffix:
        model = stored_models.converted(service, search_id, model, Path(name).suffix, int8=int8)
    elif int8:
        raise InputError("8-bit weights are for the formats onnx and tflite.", "int8")
    return as_download(model, name)


def as_download(path: Path, name: str) -> StreamingResponse:
    # Opened now, since a worker deletes a model that a better one has replaced.
    file = path.open("rb")
    size = os.fstat(file.fileno()).st_size
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(size)}
    return StreamingResponse(_chunks(file), media_type="application/octet-stream", headers=headers)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(1 << 20), b"")

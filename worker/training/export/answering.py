"""The process behind `runtime.model_process`: a line of JSON in, and one out, until its standard input closes."""

import json
import os
import sys
import traceback
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from cnntune.dataset.decoders.samples import samples_in
from cnntune.spec.errors import CnntuneError, ConflictError, InputError, NotFoundError, TooLargeError, UnavailableError
from cnntune.spec.limits import Limits
from cnntune.worker.training.export.converting import convert
from cnntune.worker.training.export.loading import NeedsCodeError
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.export.timeline import Timeline

_KEPT_MODELS = 4


def reply_to(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": _carry_out(request)}
    except Exception as error:
        if not Path(request["model"]).exists():
            return _refusal(NotFoundError("The model was deleted while it was in use."))
        return _explained(error, request)


def _explained(error: Exception, request: dict[str, Any]) -> dict[str, Any]:
    """One request's trouble must not end the process that other requests wait for."""
    if isinstance(error, NeedsCodeError):
        return _refusal(
            ConflictError(
                "This model holds layers or functions of your own, which a server does not run for a request. "
                "Download it, and give your file to `cnntune predict` or `cnntune export` with --code."
            )
        )
    if not isinstance(error, CnntuneError):
        traceback.print_exception(error)
        return _refusal(UnavailableError("The model gave no answer. The server's log has the cause."))
    # The server's own paths mean nothing to the user.
    message = str(error).replace(request["model"], "The model")
    message = message.replace(request["file"], request["name"]) if "file" in request else message
    return _refusal((TooLargeError if isinstance(error, TooLargeError) else InputError)(message))


def _carry_out(request: dict[str, Any]) -> dict[str, Any]:
    path = Path(request["model"])
    status = path.stat()
    model = _open(path, status.st_size, status.st_mtime_ns)
    if "out" in request:
        return convert(model, Path(request["out"]), int8=request["int8"]).model_dump()
    if request["timeline"]:
        timeline = Timeline(model, Path(request["file"]), request["name"])
        events, recording = list(timeline), timeline.recording
        return {"path": request["name"], "length": recording.length, "unit": recording.unit, "events": events}
    limits = Limits.model_validate(request["limits"])
    samples = list(islice(samples_in(Path(request["file"]), model.card.data, limits), 2))
    if len(samples) != 1:
        raise InputError(f"{request['file']} must hold one sample. `cnntune predict` takes a file that holds several.")
    return model.answers([samples[0]._replace(name=request["name"])])[0]


@lru_cache(_KEPT_MODELS)
def _open(path: Path, *_version: int) -> DeliveredModel:
    return DeliveredModel(path)


def _refusal(error: CnntuneError) -> dict[str, Any]:
    return {"error": type(error).__name__, "message": str(error)}


if __name__ == "__main__":
    # The converters print.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        print(json.dumps(reply_to(json.loads(line))), file=replies, flush=True)

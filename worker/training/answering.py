"""The process behind `runtime.model_process`: a line of JSON in, and one out, until its standard input closes."""

import json
import os
import sys
import traceback
from base64 import b64encode
from functools import lru_cache
from pathlib import Path
from typing import Any

from cnntune.dataset.decoders.samples import only_sample_in, samples_in_archive
from cnntune.dataset.packed.preview import as_png
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import CnntuneError, ConflictError, InputError, NotFoundError, TooLargeError, UnavailableError
from cnntune.spec.limits import Limits
from cnntune.worker.training.export.converting import convert
from cnntune.worker.training.export.loading import NeedsCodeError
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.export.timeline import Timeline
from cnntune.worker.training.review.evaluating import assess
from cnntune.worker.training.review.explaining import Explanation, explain_file, explain_sample
from cnntune.worker.training.review.unsure import least_sure

Request = dict[str, Any]

_KEPT_MODELS = 4
"""Models that stay loaded between requests. More would save loading, and take more memory."""


def reply_to(request: Request) -> dict[str, Any]:
    """The result, or a refusal. It never raises, since other requests wait for this process."""
    try:
        return {"result": _carry_out(request)}
    except Exception as error:
        if not Path(request["model"]).exists():
            return _refusal(NotFoundError("The model was deleted while it was in use."))
        return _refusal_for(error, request)


def _refusal_for(error: Exception, request: Request) -> dict[str, Any]:
    """The refusal that tells the user what went wrong, with no path of the server's in it."""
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
    message = str(error).replace(request["model"], "The model")
    if "file" in request:
        message = message.replace(request["file"], request["name"])
    if isinstance(error, TooLargeError):
        return _refusal(TooLargeError(message))
    return _refusal(InputError(message))


def _carry_out(request: Request) -> dict[str, Any]:
    work = {
        "predict": _predict,
        "timeline": _timeline,
        "explain": _explain,
        "explain_sample": _explain_sample,
        "least_sure": _least_sure,
        "evaluate": _evaluate,
        "convert": _convert,
    }
    return work[request["work"]](_model_at(Path(request["model"])), request)


def _predict(model: DeliveredModel, request: Request) -> dict[str, Any]:
    sample = only_sample_in(Path(request["file"]), model.card.data, Limits(**request["limits"]))
    return model.answers([sample._replace(name=request["name"])])[0]


def _timeline(model: DeliveredModel, request: Request) -> dict[str, Any]:
    timeline = Timeline(model, Path(request["file"]), request["name"])
    events = list(timeline)
    recording = timeline.recording
    return {"path": request["name"], "length": recording.length, "unit": recording.unit, "events": events}


def _explain(model: DeliveredModel, request: Request) -> dict[str, Any]:
    return _as_png(explain_file(model, Path(request["file"]), request["label"], Limits(**request["limits"])))


def _explain_sample(model: DeliveredModel, request: Request) -> dict[str, Any]:
    return _as_png(explain_sample(model, PackedSet.open(request["file"]), request["index"], request["label"]))


def _as_png(explanation: Explanation) -> dict[str, Any]:
    return {"png": b64encode(as_png(explanation.drawing())).decode()}


def _least_sure(model: DeliveredModel, request: Request) -> dict[str, Any]:
    samples = samples_in_archive(Path(request["file"]), model.card.data, Limits(**request["limits"]))
    if answers := least_sure(model, samples, request["count"]):
        return {"answers": answers}
    raise InputError(f"{request['file']} holds no file that the model can take.")


def _evaluate(model: DeliveredModel, request: Request) -> dict[str, Any]:
    models = [(Path(request["model"]), model)]
    models += [(path, _model_at(path)) for path in map(Path, request["against"])]
    source = request["source"]
    if not source.startswith("builtin:"):
        source = Path(source)
    return assess(models, source, request["options"], Limits(**request["limits"])).model_dump(mode="json")


def _convert(model: DeliveredModel, request: Request) -> dict[str, Any]:
    return convert(model, Path(request["out"]), int8=request["int8"]).model_dump()


def _model_at(path: Path) -> DeliveredModel:
    status = path.stat()
    return _open(path, status.st_size, status.st_mtime_ns)


@lru_cache(_KEPT_MODELS)
def _open(path: Path, *_version: int) -> DeliveredModel:
    """`_version` is only part of the cache's key, so that a file which has changed is loaded again."""
    return DeliveredModel(path)


def _refusal(error: CnntuneError) -> dict[str, Any]:
    return {"error": type(error).__name__, "message": str(error)}


if __name__ == "__main__":
    # The converters print, which would garble the replies. Those get the real standard output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        print(json.dumps(reply_to(json.loads(line))), file=replies, flush=True)

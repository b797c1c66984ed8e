"""Predictions and conversions from child processes, so that the API loads no TensorFlow."""

import json
import os
import select
import subprocess
import threading
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from cnntune.runtime.children import start_module
from cnntune.spec.errors import (
    CnntuneError,
    ConflictError,
    InputError,
    NotFoundError,
    SetupError,
    TooLargeError,
    UnavailableError,
)
from cnntune.spec.limits import DEFAULT_LIMITS, Limits
from cnntune.spec.wire.reports import Assessment
from cnntune.spec.wire.shipping import FORMAT_NAMES, Conversion, Format, format_of

WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
"""For the environment, before TensorFlow loads. Even an idle TensorFlow takes memory that a search is counting on."""

_CHILD = "cnntune.worker.training.answering"
_PACKAGES: dict[Format, tuple[str, ...]] = {
    "onnx": ("tensorflow", "onnx", "tf2onnx", "onnxruntime"),
    "tflite": ("tensorflow", "ai_edge_litert", "ai_edge_quantizer"),
    "saved_model": ("tensorflow",),
}
_MOST_REQUESTS = 8
"""How many may be under way or waiting for one child. Each holds one of the server's threads."""
_MOST_MEMORY = 3 << 30
"""A child that has grown past so many bytes is stopped after its answer."""
_REFUSALS: dict[str, type[CnntuneError]] = {
    kind.__name__: kind for kind in (ConflictError, NotFoundError, TooLargeError, UnavailableError)
}
"""The errors that a child can name in its reply. Any other is raised as an InputError."""


def available_formats() -> list[str]:
    """Those of `onnx` and `tflite` that this installation can write."""
    return [kind for kind in ("onnx", "tflite") if all(map(find_spec, _PACKAGES[kind]))]


def require_packages(kind: Format) -> None:
    if missing := [name for name in _PACKAGES[kind] if not find_spec(name)]:
        extra = "worker" if kind == "saved_model" else "export"
        raise SetupError(
            f"Export to {FORMAT_NAMES[kind]} needs {missing[0]}. In the checkout, run pip install '.[{extra}]'."
        )


class ModelProcess:
    """Runs delivered models in child processes.

    It is safe to call from several threads. No code from a model runs, nor any of the user's.

    >>> models = ModelProcess()
    >>> models.predict(Path("best.keras"), Path("new.jpg"))["label"]
    'daisy'
    >>> models.close()
    """

    def __init__(self, *, predict_seconds: float = 120, convert_seconds: float = 600, idle_seconds: float = 600):
        self._predicting = _Child(predict_seconds, idle_seconds)
        # A second child, so that no prediction waits for a conversion, or for a pass over a data set.
        # It ends after each answer, since the converters never give their memory back.
        self._converting = _Child(convert_seconds, idle_seconds=0)

    def predict(
        self, model: Path, file: Path, name: str = "upload", limits: Limits = DEFAULT_LIMITS, *, timeline: bool = False
    ) -> dict[str, Any]:
        """An item of `cnntune predict --json`, or a recording's `events`. The answer and any error call it `name`."""
        work = "timeline" if timeline else "predict"
        return self._predicting.ask(_request(work, model, file, name, limits))

    def explain(self, model: Path, file: Path, name: str, label: str | None, limits: Limits) -> bytes:
        """The PNG of `cnntune explain`."""
        return b64decode(self._predicting.ask(_request("explain", model, file, name, limits) | {"label": label})["png"])

    def explain_sample(self, model: Path, pack: Path, index: int, label: str | None) -> bytes:
        """As `explain`, for a sample of the packed set that the model was trained on."""
        request = _request("explain_sample", model, pack, "The data set", DEFAULT_LIMITS)
        return b64decode(self._predicting.ask(request | {"index": index, "label": label})["png"])

    def least_sure(self, model: Path, archive: Path, count: int, limits: Limits) -> list[dict[str, Any]]:
        """The answers for the `count` files in the archive that the model is least sure of."""
        request = _request("least_sure", model, archive, "The archive", limits)
        return list(self._converting.ask(request | {"count": count})["answers"])

    def evaluate(self, models: Sequence[Path], source: str, options: dict[str, Any], limits: Limits) -> Assessment:
        """Scores the first model, and compares it with any second. `source` is a path, or names built-in data."""
        request = _request("evaluate", models[0], Path(source), "The data set", limits)
        request |= {"source": source, "options": options, "against": [str(each.absolute()) for each in models[1:]]}
        return Assessment.model_validate(self._converting.ask(request))

    def convert(self, model: Path, out: Path, *, int8: bool = False) -> Conversion:
        """Converts a Keras file. `out` ends in .onnx or .tflite, and appears whole or not at all."""
        require_packages(format_of(out))
        request = {"work": "convert", "model": str(model.absolute()), "out": str(out.absolute()), "int8": int8}
        return Conversion.model_validate(self._converting.ask(request))

    def close(self) -> None:
        self._predicting.stop()
        self._converting.stop()


def _request(work: str, model: Path, file: Path, name: str, limits: Limits) -> dict[str, Any]:
    if not find_spec("tensorflow"):
        raise SetupError("Predictions need TensorFlow where the server runs: pip install '.[worker]' there.")
    paths = {"model": str(model.absolute()), "file": str(file.absolute())}
    return {"work": work, **paths, "name": name, "limits": limits.model_dump()}


class _Child:
    """One child process. It starts when asked, answers one request at a time, and ends when idle or grown."""

    def __init__(self, answer_seconds: float, idle_seconds: float) -> None:
        self._answer_seconds = answer_seconds
        self._idle_seconds = idle_seconds
        self._places = threading.BoundedSemaphore(_MOST_REQUESTS)
        self._turn = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._idle_timer: threading.Timer | None = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if not self._places.acquire(blocking=False):
            raise UnavailableError("Too many requests are waiting for a model. Try again in a moment.")
        try:
            with self._turn:
                reply = self._exchange(request)
                self._stop_now_or_when_idle()
        finally:
            self._places.release()
        if "error" in reply:
            raise _REFUSALS.get(reply["error"], InputError)(reply["message"])
        return dict(reply["result"])

    def stop(self) -> None:
        process, self._process = self._process, None
        if self._idle_timer:
            self._idle_timer.cancel()
        if process:
            process.kill()
            # Leaving a `Popen`'s block closes its pipes, and waits for it.
            with suppress(OSError), process:
                pass

    def _exchange(self, request: dict[str, Any]) -> Any:
        """Sends one line of JSON, and reads one back. It starts the child first if need be."""
        if self._process is None or self._process.poll() is not None:
            self.stop()
            # It reads files that anyone may send, and so is given none of the server's secrets.
            environment = {
                name: value for name, value in os.environ.items() if not name.startswith(("CNNTUNE_", "AWS_"))
            }
            self._process = start_module(_CHILD, stdout=subprocess.PIPE, env=environment | WITHOUT_GPU)
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        fault = "The model's process ended before it answered. The server's log has the cause."
        with suppress(OSError, ValueError):
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
            watch = select.poll()
            watch.register(replies, select.POLLIN)
            if watch.poll(self._answer_seconds * 1000):
                return json.loads(replies.readline())
            fault = f"The model gave no answer in {self._answer_seconds:g} s."
        self.stop()
        raise UnavailableError(fault)

    def _stop_now_or_when_idle(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if not self._idle_seconds or self._has_grown():
            self.stop()
            return
        self._idle_timer = threading.Timer(self._idle_seconds, self._stop_if_idle)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _has_grown(self) -> bool:
        with suppress(psutil.Error):
            return bool(self._process and psutil.Process(self._process.pid).memory_info().rss > _MOST_MEMORY)
        return True

    def _stop_if_idle(self) -> None:
        if self._turn.acquire(blocking=False):
            try:
                self.stop()
            finally:
                self._turn.release()

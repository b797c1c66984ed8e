"""Writes a delivered model in another format, and holds the result against Keras in that format's own runtime."""

import statistics
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.errors import CnntuneError, InputError
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import FORMAT_NAMES, Conversion, format_of
from cnntune.worker.training.export.formats import Runner
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.export.probes import probe_samples
from cnntune.worker.training.lone_samples import skip_stored_pairing

_PROBES = 16
_TOLERANCE = 1e-3
"""For the largest difference: in a probability, or as a share of the predicted numbers' size."""
_INT8_TOLERANCE = 0.1
"""For the mean, over the samples, of each one's largest difference. Rounding may well tip one near a boundary."""


def convert(model: DeliveredModel, out: Path, *, int8: bool = False, samples: NDArray[Any] | None = None) -> Conversion:
    """`out` names the format by its suffix, and appears only once it has passed. Without samples, some are made up."""
    kind = format_of(out)
    if kind == "tflite" and model.card.data.has_wide_targets:
        raise InputError(
            "LiteRT computes in 32 bits, which are too few for targets with so large an offset. "
            "Export to ONNX, or subtract the offset from the targets and search again."
        )
    writer = import_module(f"cnntune.worker.training.export.formats.{kind}")
    samples = probe_samples(model.card.data, _PROBES) if samples is None else samples
    expected = model.outputs(samples)
    if kind != "saved_model":
        skip_stored_pairing(model.keras)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        draft = Path(scratch, f"model.{kind}")
        try:
            writer.write(model.keras, model.card, draft, int8=int8)
            outputs, seconds = _run_each(writer.run(draft), samples)
        except (OSError, ImportError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The model does not convert to {FORMAT_NAMES[kind]}. {cause}") from error
        _check(outputs, expected, model.card, FORMAT_NAMES[kind], int8=int8)
        size = sum(file.stat().st_size for file in (draft, *draft.rglob("*")) if file.is_file())
        draft.replace(out)
    return Conversion(
        format=kind,
        int8=int8,
        bytes=size,
        milliseconds=seconds * 1000,
        samples=len(samples),
        difference=float(np.abs(outputs - expected).max()),
        same_labels=_count_same_labels(outputs, expected, model.card),
    )


def _run_each(run: Runner, samples: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The outputs, and the median seconds for one sample."""
    run(samples[:1])
    outputs, seconds = [], []
    for sample in samples:
        started = time.perf_counter()
        outputs.append(run(sample[None]))
        seconds.append(time.perf_counter() - started)
    return np.concatenate(outputs), statistics.median(seconds)


def _check(outputs: NDArray[Any], expected: NDArray[Any], card: ModelCard, name: str, *, int8: bool) -> None:
    # Targets may differ in size by many times.
    size = np.maximum(np.abs(expected).max(axis=0), 1e-6) if card.data.task == "regression" else 1
    if card.data.has_wide_targets:
        size = np.maximum(np.abs(expected - card.data.target_mean).max(axis=0), card.data.target_spread)
    worst = (np.abs(outputs - expected) / size).max(axis=1)
    if worst.mean() <= _INT8_TOLERANCE if int8 else worst.max() <= _TOLERANCE:
        return
    mend = " This model needs its full weights." if int8 else ""
    raise CnntuneError(
        f"Nothing was written: as {name}, the model's outputs differ from Keras' by up to "
        f"{np.abs(outputs - expected).max():.2g}.{mend}"
    )


def _count_same_labels(outputs: NDArray[Any], expected: NDArray[Any], card: ModelCard) -> int | None:
    if card.data.task == "regression":
        return None
    pairs = zip(outputs.tolist(), expected.tolist(), strict=True)
    return sum(card.answer("", output)["label"] == card.answer("", wanted)["label"] for output, wanted in pairs)

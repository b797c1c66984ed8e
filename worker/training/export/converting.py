"""Writes a delivered model in another format, and holds the result against Keras in that format's own runtime."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.errors import CnntuneError, InputError
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import FORMAT_NAMES, Conversion, format_of
from cnntune.worker.training.export.formats import Runner, module_for
from cnntune.worker.training.export.integers.quantising import write_as_integers
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.export.probes import probe_samples
from cnntune.worker.training.lone_samples import skip_stored_pairing

_PROBES = 16
_TOLERANCE = 1e-3
"""For the largest difference: in a probability, or as a share of the predicted numbers' size."""
_INT8_TOLERANCE = 0.1
"""For the mean, over the samples, of each one's largest difference. Rounding may well tip one near a boundary."""
_INTEGER_TOLERANCE = 0.25
"""The same, where the activations are rounded too. It stops only a model that is ruined."""


def convert(
    model: DeliveredModel,
    out: Path,
    *,
    int8: bool = False,
    samples: NDArray[Any] | None = None,
    calibration: NDArray[Any] | None = None,
) -> Conversion:
    """`out` names the format by its suffix, and appears only once it has passed a comparison on `samples`.

    Without samples, some are made up. With `calibration`, training samples in a random order, the file is all integers.
    """
    kind = format_of(out)
    if calibration is not None:
        _check_fit_for_integers(model.card)
        samples = calibration[-_PROBES:].astype(np.float32) if samples is None else samples
    if kind == "tflite" and model.card.data.has_wide_targets:
        raise InputError(
            "LiteRT computes in 32 bits, which are too few for targets with so large an offset. "
            "Export to ONNX, or subtract the offset from the targets and search again."
        )
    writer = module_for(kind)
    samples = probe_samples(model.card.data, _PROBES) if samples is None else samples
    expected, is_rounded = model.outputs(samples), int8 or calibration is not None
    if kind != "saved_model":
        skip_stored_pairing(model.keras)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        draft = Path(scratch, f"model.{kind}")
        try:
            if calibration is None:
                writer.write(model.keras, model.card, draft, int8=int8)
            else:
                card = model.card.model_copy(update={"takes_integers": kind == "tflite"})
                write_as_integers(model.keras, card, writer, draft, calibration)
            outputs, seconds = run_each(writer.run(draft), samples)
        except (OSError, ImportError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The model does not convert to {FORMAT_NAMES[kind]}. {cause}") from error
        tolerance = _INT8_TOLERANCE if calibration is None else _INTEGER_TOLERANCE
        _check(outputs, expected, model.card, FORMAT_NAMES[kind], tolerance if is_rounded else None)
        size = sum(file.stat().st_size for file in (draft, *draft.rglob("*")) if file.is_file())
        draft.replace(out)
    return Conversion(
        format=kind,
        int8=int8,
        integer=calibration is not None,
        bytes=size,
        milliseconds=seconds * 1000,
        samples=len(samples),
        difference=float(np.abs(outputs - expected).max()),
        same_labels=_count_same_labels(outputs, expected, model.card),
    )


def _check_fit_for_integers(card: ModelCard) -> None:
    if card.data.audio:
        raise InputError("A model for sound computes a spectrogram, whose quiet parts 8 bits cannot hold. Use --int8.")
    if card.data.has_wide_targets:
        raise InputError("These targets have so large an offset that they need 64 bits. Export it with floats.")


def run_each(run: Runner, samples: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The outputs, and the median seconds for one sample."""
    run(samples[:1])
    outputs, seconds = [], []
    for sample in samples:
        started = time.perf_counter()
        outputs.append(run(sample[None]))
        seconds.append(time.perf_counter() - started)
    return np.concatenate(outputs), statistics.median(seconds)


def _check(
    outputs: NDArray[Any], expected: NDArray[Any], card: ModelCard, name: str, mean_tolerance: float | None
) -> None:
    """A file whose numbers are rounded is held to `mean_tolerance`, and any other to Keras on every sample."""
    # Targets may differ in size by many times.
    size = 1 if card.data.rules.has_classes else np.maximum(np.abs(expected).max(axis=0), 1e-6)
    if card.data.has_wide_targets:
        size = np.maximum(np.abs(expected - card.data.target_mean).max(axis=0), card.data.target_spread)
    worst = (np.abs(outputs - expected) / size).max(axis=1)
    if worst.mean() <= mean_tolerance if mean_tolerance else worst.max() <= _TOLERANCE:
        return
    mend = " This model needs its full weights." if mean_tolerance else ""
    raise CnntuneError(
        f"Nothing was written: as {name}, the model's outputs differ from Keras' by up to "
        f"{np.abs(outputs - expected).max():.2g}.{mend}"
    )


def _count_same_labels(outputs: NDArray[Any], expected: NDArray[Any], card: ModelCard) -> int | None:
    if not card.data.rules.has_classes:
        return None
    pairs = zip(outputs.tolist(), expected.tolist(), strict=True)
    return sum(card.answer("", output)["label"] == card.answer("", wanted)["label"] for output, wanted in pairs)

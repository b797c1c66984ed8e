"""Writes a delivered model in another format, and checks in that format's own runtime that it answers as Keras does."""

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
"""How many samples the two models are compared on, if the caller gives none."""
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
    """Converts the model to the format that the suffix of `out` names.

    The file appears only once it has passed a comparison with Keras on `samples`, which by default are made up. `int8`
    rounds the weights. With `calibration`, which is training samples in a random order, the file is all integers.
    """
    kind = format_of(out)
    is_integer = calibration is not None
    if is_integer:
        _check_fit_for_integers(model.card)
    if kind == "tflite" and model.card.data.has_wide_targets:
        raise InputError(
            "LiteRT computes in 32 bits, which are too few for targets with so large an offset. "
            "Export to ONNX, or subtract the offset from the targets and search again."
        )
    writer = module_for(kind)
    if samples is None:
        samples = _default_samples(model.card, calibration)
    expected = model.outputs(samples)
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
        _check_agreement(outputs, expected, model.card, FORMAT_NAMES[kind], int8=int8, integer=is_integer)
        size = sum(file.stat().st_size for file in (draft, *draft.rglob("*")) if file.is_file())
        draft.replace(out)
    return Conversion(
        format=kind,
        int8=int8,
        integer=is_integer,
        bytes=size,
        milliseconds=seconds * 1000,
        samples=len(samples),
        difference=float(np.abs(outputs - expected).max()),
        same_labels=_count_same_labels(outputs, expected, model.card),
    )


def _default_samples(card: ModelCard, calibration: NDArray[Any] | None) -> NDArray[Any]:
    if calibration is None:
        return probe_samples(card.data, _PROBES)
    # The last ones, since the first ones set the tensors' ranges.
    return calibration[-_PROBES:].astype(np.float32)


def _check_fit_for_integers(card: ModelCard) -> None:
    if card.data.audio:
        raise InputError("A model for sound computes a spectrogram, whose quiet parts 8 bits cannot hold. Use --int8.")
    if card.data.has_wide_targets:
        raise InputError("These targets have so large an offset that they need 64 bits. Export it with floats.")


def run_each(run: Runner, samples: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """Runs the samples one at a time. Returns the outputs, and the median seconds for one sample."""
    run(samples[:1])  # A warm-up, which is not timed.
    outputs, seconds = [], []
    for sample in samples:
        started = time.perf_counter()
        outputs.append(run(sample[None]))
        seconds.append(time.perf_counter() - started)
    return np.concatenate(outputs), statistics.median(seconds)


def _check_agreement(
    outputs: NDArray[Any], expected: NDArray[Any], card: ModelCard, format_name: str, *, int8: bool, integer: bool
) -> None:
    """Raises unless the outputs are near Keras': on average for a file with rounded numbers, else on every sample."""
    differences = np.abs(outputs - expected)
    worst_of_each = (differences / _output_sizes(expected, card)).max(axis=1)
    if integer:
        agrees = worst_of_each.mean() <= _INTEGER_TOLERANCE
    elif int8:
        agrees = worst_of_each.mean() <= _INT8_TOLERANCE
    else:
        agrees = worst_of_each.max() <= _TOLERANCE
    if agrees:
        return
    largest = differences.max()
    message = f"Nothing was written: as {format_name}, the model's outputs differ from Keras' by up to {largest:.2g}."
    if int8 or integer:
        message += " This model needs its full weights."
    raise CnntuneError(message)


def _output_sizes(expected: NDArray[Any], card: ModelCard) -> Any:
    """What each output's difference is measured against. A regression's targets may differ in size by many times."""
    if card.data.has_wide_targets:
        return np.maximum(np.abs(expected - card.data.target_mean).max(axis=0), card.data.target_spread)
    if card.data.rules.has_classes:
        return 1
    return np.maximum(np.abs(expected).max(axis=0), 1e-6)


def _count_same_labels(outputs: NDArray[Any], expected: NDArray[Any], card: ModelCard) -> int | None:
    if not card.data.rules.has_classes:
        return None
    pairs = zip(outputs.tolist(), expected.tolist(), strict=True)
    return sum(card.answer("", output)["label"] == card.answer("", wanted)["label"] for output, wanted in pairs)

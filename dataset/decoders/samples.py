"""Prepares one new file as the import did, for the exported model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnntune.dataset.context import NOT_FINITE, Array, SampleError
from cnntune.dataset.decoders.arrays import arrange
from cnntune.dataset.decoders.sequences import read_sequence
from cnntune.dataset.files.arrayfiles import ArrayFile
from cnntune.dataset.files.kinds import kind_of
from cnntune.dataset.files.streams import file_opener, read_failure
from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS
from cnntune.spec.sections.dataset import DatasetInfo, Scaling


def samples_in(path: Path | str, info: DatasetInfo) -> Iterator[tuple[str, Array]]:
    """Each sample that a file holds, as `read_sample` gives it, with the name to report it by."""
    if info.table and not _is_array_or_image(Path(path)):
        from cnntune.dataset.tabular.predicting import table_samples

        yield from table_samples(Path(path), info, info.table)
    else:
        yield str(path), read_sample(path, info)


def _is_array_or_image(path: Path) -> bool:
    with read_failure(str(path)), path.open("rb") as file:
        return kind_of(file.read(16)) is not None


def read_sample(path: Path | str, info: DatasetInfo) -> Array:
    """Float32 of shape `info.input_shape`. A sequence gives its middle window, as in validation."""
    try:
        return _read(Path(path), info).astype(np.float32)
    except SampleError as error:
        raise InputError(f"{path} cannot be used: {error}.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _read(path: Path, info: DatasetInfo) -> Array:
    with path.open("rb") as file:
        is_array = file.read(6) == np.lib.format.MAGIC_PREFIX
        file.seek(0)
        if info.audio:
            from cnntune.dataset.decoders.audio import read_waveform

            return read_waveform(file, info.audio)
        if info.kind == "images" and not is_array and (info.levels or info.shape[2] in (1, 3)):
            from cnntune.dataset.decoders.imagesets import Look

            look = {"image_size": info.shape[:2], "color": "rgb" if info.shape[2] == 3 else "grayscale"}
            options = info.options.model_copy(update=look)
            pixels = Look(options, info.shape[2], info.levels, info.dtype).read(file, DEFAULT_LIMITS, str(path))
            return pixels / 255 if info.scaling == Scaling() and not info.levels else pixels
    if info.kind == "sequences":
        steps = read_sequence(path.name, file_opener(path), info.shape)
        return steps[(len(steps) - info.shape[0]) // 2 :][: info.shape[0]]
    return _read_array(ArrayFile.open(path.name, file_opener(path)), info)


def _read_array(array: ArrayFile, info: DatasetInfo) -> Array:
    mismatch = SampleError(f"it holds {array.dtype} of shape {array.shape}, but the model takes shape {info.shape}")
    if array.dtype.kind in "SU" or not array.size or len(info.shape) - len(array.shape) not in (0, 1):
        raise mismatch
    values = array.read()
    if not np.isfinite(values).all():
        raise SampleError(NOT_FINITE)
    if values.shape == info.shape:
        return values
    options = info.options.model_copy(update={"layout": "image"}) if len(info.shape) == 3 else info.options
    sample: Array = arrange(values[None].astype(info.dtype), options)[0] if values.ndim else values
    if sample.shape != info.shape:
        raise mismatch
    return sample

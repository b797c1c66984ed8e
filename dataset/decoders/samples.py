"""Prepares new files as the import did, for the exported model."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cnntune.dataset.context import NOT_FINITE, Array, ImportContext, SampleError
from cnntune.dataset.decoders.arrays import AXES, as_packed
from cnntune.dataset.decoders.sequences import read_sequence
from cnntune.dataset.files.arrayfiles import ArrayFile
from cnntune.dataset.files.kinds import kind_of
from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.sources import open_source
from cnntune.dataset.files.streams import file_opener, read_failure
from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS, Limits
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions
from cnntune.spec.wire.input_steps import pixel_divisor


class Sample(NamedTuple):
    """One thing that gets one answer: a file, or a row or window of a table."""

    name: str
    inputs: Array
    """Float32 of shape (windows, *info.input_shape). Only a long clip or sequence has more than one window."""
    weights: Array
    """How much each window counts in the answer."""


def samples_in(path: Path | str, info: DatasetInfo, limits: Limits = DEFAULT_LIMITS) -> Iterator[Sample]:
    """The samples in a file: each row or window of a table, or the one sample that any other file holds."""
    if info.table and not _is_array_or_image(Path(path)):
        from cnntune.dataset.tabular.predicting import table_samples

        for name, values in table_samples(Path(path), info, info.table):
            yield Sample(name, values[None], np.ones(1))
    else:
        yield read_sample(path, info, limits)


def samples_in_archive(archive: Path, info: DatasetInfo, limits: Limits) -> Iterator[Sample]:
    """The samples in a zip or a tar, named as they are in it. A member that cannot be read is passed over."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cnntune-")))
        tree, _ = open_source(archive, ImportContext(ImportOptions(), limits, folder, lambda done, total: None), stack)
        for name in tree.files:
            copy = folder / f"member.{suffix(name)[:10]}"
            with tree.open(name) as member, copy.open("wb") as written:
                shutil.copyfileobj(member, written)
            with suppress(InputError):
                for sample in samples_in(copy, info, limits):
                    yield sample._replace(name=sample.name.replace(str(copy), name))


def only_sample_in(path: Path, info: DatasetInfo, limits: Limits = DEFAULT_LIMITS) -> Sample:
    """The sample in a file that must hold exactly one."""
    samples = list(islice(samples_in(path, info, limits), 2))
    if len(samples) != 1:
        raise InputError(f"{path} must hold one sample. `cnntune predict` takes a file that holds several.")
    return samples[0]


def read_sample(path: Path | str, info: DatasetInfo, limits: Limits = DEFAULT_LIMITS) -> Sample:
    """Reads a file that holds one sample. A long clip or sequence gives windows that cover all of it."""
    with named_failure(path):
        if info.audio:
            from cnntune.dataset.decoders.audio import read_windows

            with Path(path).open("rb") as file:
                waveforms, energies = zip(*read_windows(file, info.audio, overlap=True), strict=True)
            return Sample(str(path), np.stack(waveforms), np.array(energies))
        if info.kind == "sequences":
            inputs = _windows(read_sequence(Path(path).name, file_opener(path), info.shape), info.shape[0])
        else:
            inputs = _read(Path(path), info, limits)[None]
        return Sample(str(path), inputs.astype(np.float32), np.ones(len(inputs)))


@contextmanager
def named_failure(path: Path | str) -> Iterator[None]:
    """Turns a failure to read a sample into an `InputError` that names its file."""
    try:
        yield
    except SampleError as error:
        raise InputError(f"{path} cannot be used: {error}.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _is_array_or_image(path: Path) -> bool:
    with read_failure(str(path)), path.open("rb") as file:
        return kind_of(file.read(16)) is not None


def _windows(steps: Array, length: int) -> Array:
    """Windows that lie half a window apart. The last one ends with the sequence."""
    starts = [*range(0, len(steps) - length, max(1, length // 2)), len(steps) - length]
    return np.stack([steps[start : start + length] for start in starts])


def _read(path: Path, info: DatasetInfo, limits: Limits) -> Array:
    """One sample from a picture file or an .npy file."""
    magic = np.lib.format.MAGIC_PREFIX
    with path.open("rb") as file:
        is_array = file.read(len(magic)) == magic
        file.seek(0)
        takes_pictures = info.kind == "images" and (info.levels or info.shape[2] in (1, 3))
        if takes_pictures and not is_array:
            return _read_picture(file, info, limits, str(path))
    return _read_array(ArrayFile.open(path.name, file_opener(path)), info)


def _read_picture(file: IO[bytes], info: DatasetInfo, limits: Limits, name: str) -> Array:
    from cnntune.dataset.decoders.image_reader import ImageReader

    return ImageReader.of(info).read(file, limits, name) / pixel_divisor(info)


def _read_array(array: ArrayFile, info: DatasetInfo) -> Array:
    mismatch = SampleError(f"it holds {array.dtype} of shape {array.shape}, but the model takes shape {info.shape}")
    # Only the axis of the channels may be left out.
    missing_axes = len(info.shape) - len(array.shape)
    if array.dtype.kind in "SU" or not array.size or missing_axes not in (0, 1):
        raise mismatch
    values = array.read()
    if not np.isfinite(values).all():
        raise SampleError(NOT_FINITE)
    if values.shape == info.shape:
        return values
    if not values.ndim:
        raise mismatch
    options = info.options
    if len(info.shape) == AXES["image"]:
        options = options.model_copy(update={"layout": "image"})
    sample: Array = as_packed(values[None].astype(info.dtype), options)[0]
    if sample.shape != info.shape:
        raise mismatch
    return sample

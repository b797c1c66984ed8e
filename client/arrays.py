"""Saves arrays, and batches from a `tf.data.Dataset` or any iterable, as the .npy files that are uploaded."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS

_INFINITE_CARDINALITY = -1
"""`tf.data.INFINITE_CARDINALITY`, which the SDK must know without importing TensorFlow."""
_SAMPLES_READ_AGAIN = 512
"""To tell whether batches are random. More would find rarer augmentation, and take longer."""
_ALLOWANCE_FOR_CHANCE = 0.05
"""By how much the share of new samples in a second pass may exceed the share that the first pass dropped."""
_SIDES = ("train", "val", "test")
_SAMPLE_KEYS = ("x", "image", "images", "inputs", "pixel_values", "features", "signal", "audio")
_LABEL_KEYS = ("y", "label", "labels", "target", "targets")
_RANDOM_MESSAGE = (
    "This pipeline gives other samples each time that it is read, as with random augmentation, or with a shuffle "
    "before `take`. cnntune reads it once, so every epoch would see the same draw. Give the plain samples, and put the "
    "augmentation in `pipeline=`, in `training.augmentation` or in the model's first layers."
)


class Pass(NamedTuple):
    """What one pass over batches gave."""

    hashes: set[int]
    """The hash of each sample's bytes."""
    dropped_share: float
    """The largest share of the samples that the pass may have dropped, because they would not fill a last batch."""
    batch_size: int


def save_arrays(data: Any, folder: Path) -> None:
    """Saves any of these as .npy files in the folder:

    - `(x, y)`, Keras' `((x_train, y_train), (x_test, y_test))`, or arrays by the names that an .npz would use;
    - a finite `tf.data.Dataset` or other iterable of `(x, y)` batches, of which one at a time is in memory;
    - such batches for each side: `{"train": ..., "val": ..., "test": ...}`, or a tuple in that order.
    """
    if streams := _streams(data):
        for side, batches in streams.items():
            suffix = f"_{side}" if side else ""
            first_pass = save_batches(batches, suffix, folder)
            if is_random(batches, first_pass):
                raise InputError(_RANDOM_MESSAGE, "data")
        if names := getattr(next(iter(streams.values())), "class_names", None):
            _save("class_names", names, folder)
        return
    for name, values in _named_arrays(data).items():
        _save(name, values, folder)


def is_stream(data: Any) -> bool:
    """Whether the data is a source of batches, and not an array or a collection of arrays."""
    if isinstance(data, list):
        return bool(data) and all(
            isinstance(batch, tuple) and len(batch) == 2 and _is_array(batch[0]) for batch in data
        )
    has_batches = isinstance(data, Iterable) or (isinstance(data, Sized) and hasattr(data, "__getitem__"))
    return has_batches and not _is_array(data) and not isinstance(data, str | bytes | tuple | range | Mapping)


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array__")


def _streams(data: Any) -> Mapping[str, Any]:
    """The sources of batches by side, or under "" where no sides are given. Empty if the data is not batches."""
    if isinstance(data, Mapping):
        if all(map(is_stream, data.values())):
            return data
        return {}
    if isinstance(data, tuple | list) and 1 < len(data) <= len(_SIDES) and all(map(is_stream, data)):
        return dict(zip(_SIDES, data, strict=False))
    # A list of two pairs is Keras' training and test arrays, and not two batches.
    is_train_and_test = isinstance(data, list) and len(data) == 2
    if is_stream(data) and not is_train_and_test:
        return {"": data}
    return {}


def _named_arrays(data: Any) -> Mapping[str, Any]:
    if isinstance(data, Mapping):
        return data
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError("Give a path, a pair of arrays (x, y), or an iterable of such pairs.", "data")
    if all(isinstance(part, tuple) and len(part) == 2 for part in data):
        return {"x_train": data[0][0], "y_train": data[0][1], "x_test": data[1][0], "y_test": data[1][1]}
    return {"x": data[0], "y": data[1]}


def _plain_array(name: str, values: Any) -> Any:
    import numpy as np

    try:
        array = np.asarray(values)
    except ValueError:
        mend = "Give them one shape, or save sequences of differing lengths as one .npy file each."
        raise InputError(f"The samples of {name} differ in shape. {mend}", "data") from None
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype == object or not name.isidentifier():
        raise InputError(f"{name} should be a plain array of numbers or of text, under a name such as x.", "data")
    return array


def _save(name: str, values: Any, folder: Path) -> None:
    import numpy as np

    array = _plain_array(name, values)
    np.save(folder / f"{name}.npy", array, allow_pickle=False)


def save_batches(batches: Any, suffix: str, folder: Path) -> Pass:
    """Saves one pass over the batches as `x` and `y` with the suffix, with one batch of samples in memory at a time."""
    import numpy as np
    from numpy.lib import format as npy

    if not f"x{suffix}".isidentifier():
        raise InputError(f"Name the sides {', '.join(_SIDES)}.", "data")
    # Batches that never end must not fill the disk, so a tenth of its free space is left alone.
    room = min(DEFAULT_LIMITS.upload_bytes, shutil.disk_usage(folder).free * 9 // 10)
    labels = []
    count = 0
    first = None
    seen: set[int] = set()
    with (folder / f"x{suffix}.npy").open("wb") as file:
        for number, (x, y) in enumerate(_pairs(batches), 1):
            if first is None:
                first = x[:0]
                header = {"descr": npy.dtype_to_descr(x.dtype), "fortran_order": False, "shape": first.shape}
                npy.write_array_header_1_0(file, header)
            if x.shape[1:] != first.shape[1:] or not np.can_cast(x.dtype, first.dtype, "same_kind"):
                raise InputError(
                    f"Batch {number} holds {x.dtype} samples of shape {x.shape[1:]}, where the first holds "
                    f"{first.dtype} of shape {first.shape[1:]}. Give them all one shape and type.",
                    "data",
                )
            if file.tell() + x.nbytes > room:
                raise InputError(f"The batches have not ended after {room:,} bytes. Give each sample once.", "data")
            file.write(x.astype(first.dtype, copy=False).tobytes())
            labels.append(y.copy())
            count += len(x)
            seen.update(hash(sample.tobytes()) for sample in x)
        if first is None:
            raise InputError("There are no batches. A generator can be read only once: make it again.", "data")
        # NumPy pads the header so that its length does not depend on the first axis.
        file.seek(0)
        npy.write_array_header_1_0(file, header | {"shape": (count, *first.shape[1:])})
    if len({batch.shape[1:] for batch in labels}) > 1:
        raise InputError("The batches' labels differ in shape. Give them all one shape.", "data")
    # A last batch that is full may mean `drop_remainder`, with which each shuffled pass drops a few other samples.
    dropped = 0
    if len(labels[-1]) == len(labels[0]) > 1:
        dropped = len(labels[0])
    _save(f"y{suffix}", np.concatenate(labels), folder)
    return Pass(seen, dropped / (count + dropped), max(map(len, labels)))


def is_random(batches: Any, first: Pass) -> bool:
    """Whether a second pass begins with samples that the first did not have. A generator has no second."""
    if isinstance(batches, Iterator) and not isinstance(batches, Sized):
        return False
    again = islice((sample for x, _ in _pairs(batches) for sample in x), _SAMPLES_READ_AGAIN)
    is_new = [hash(sample.tobytes()) not in first.hashes for sample in again]
    allowed_share = 0.0
    if first.dropped_share:
        allowed_share = first.dropped_share + _ALLOWANCE_FOR_CHANCE
    return sum(is_new) > allowed_share * len(is_new)


def _pairs(batches: Any) -> Iterator[tuple[Any, Any]]:
    """Each batch as two arrays. Where the source gives single samples, each becomes a batch of one."""
    is_batched = None
    if hasattr(batches, "as_numpy_iterator"):
        if int(batches.cardinality()) == _INFINITE_CARDINALITY:
            raise InputError("The tf.data.Dataset never ends. Leave out repeat().", "data")
        batches = batches.as_numpy_iterator()
    elif isinstance(batches, Sized):
        # Keras' own loaders have a length, and then start again.
        batches = islice(batches, len(batches))  # type: ignore[call-overload]
    for batch in batches:
        if isinstance(batch, Mapping):
            batch = [next((batch[key] for key in keys if key in batch), None) for keys in (_SAMPLE_KEYS, _LABEL_KEYS)]
        if not isinstance(batch, tuple | list) or len(batch) != 2 or any(part is None for part in batch):
            raise InputError("Each batch should be a pair (x, y), with no sample weights.", "data")
        x, y = _plain_array("x", batch[0]), _plain_array("y", batch[1])
        looks_batched = x.ndim > 1 and y.ndim > 0 and len(x) == len(y)
        if is_batched is None:
            is_batched = looks_batched
        if not is_batched:
            yield x[None], y[None]
        elif looks_batched:
            yield x, y
        else:
            raise InputError(f"A batch has samples of shape {x.shape}, but labels of shape {y.shape}.", "data")

"""Saves the data of a `search` just as it was given, and says how it is to be read."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.cli.tuning.stand_in.call import SearchCall
from cnntune.client.arrays import is_random, save_batches
from cnntune.spec.errors import InputError

Array = NDArray[Any]
_KERAS_BATCH_SIZE = 32
_REGRESSION_LOSSES = ("mse", "mae", "mape", "msle", "squared", "absolute", "huber", "cosh", "poisson")
"""A loss whose name holds one of these is for a regression."""


class EpochBatches:
    """A user's source of batches. Each pass over it gives the batches that `model.fit` would take in its next epoch."""

    def __init__(self, source: Any, steps: int | None, name: str) -> None:
        """`steps` is the number of batches in an epoch, and `name` the argument that gave it."""
        length = _length(source)
        if length is None and not steps and (isinstance(source, Iterator) or _never_ends(source)):
            raise InputError("These batches have no end. Say how many make an epoch.", name)
        # `len(x) // batch_size` is how scripts say "all of them".
        self.is_partial = bool(steps) and steps not in (length, (length or 0) - 1)
        self._source = source
        self._steps = steps
        self._random = Random(0)
        self._endless = self._pass_after_pass()

    def __iter__(self) -> Iterator[Any]:
        if self.is_partial:
            return itertools.islice(self._endless, self._steps)
        return self._whole_pass()

    def _pass_after_pass(self) -> Iterator[Any]:
        """Starts the source again whenever it ends, until a pass is empty, as that of a spent generator is."""
        while True:
            is_empty = True
            for batch in self._whole_pass():
                is_empty = False
                yield batch
            if is_empty:
                return

    def _batch_order(self, length: int | None) -> Iterable[int]:
        if length is None:
            return itertools.count()
        return self._random.sample(range(length), length)

    def _whole_pass(self) -> Iterator[Any]:
        source = self._source
        if isinstance(source, tf.data.Dataset):
            yield from source.as_numpy_iterator()
        elif isinstance(source, keras.utils.PyDataset):
            source.on_epoch_begin()
            for index in self._batch_order(_length(source)):
                yield source[index]
            source.on_epoch_end()
        else:
            # Not `yield from`, which would close the user's generator along with this one.
            for batch in source:  # noqa: UP028
                yield batch


@dataclass
class _ShuffledBatches:
    """Arrays, of which `steps_per_epoch` takes only a part in each epoch."""

    x: Array
    y: Array
    batch_size: int

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        order = np.random.default_rng().permutation(len(self.x))
        for rows in np.split(order, range(self.batch_size, len(order), self.batch_size)):
            yield self.x[rows], self.y[rows]


@dataclass
class SavedData:
    """A call's data as .npy files in a folder. Of batches that change, it holds the first epoch."""

    folder: Path
    batch_size: int
    has_validation: bool
    changing: EpochBatches | None
    """The training batches, if each epoch has others."""

    @classmethod
    def of(cls, call: SearchCall, folder: Path) -> "SavedData":
        batch_size = call.arguments.get("batch_size") or _KERAS_BATCH_SIZE
        steps = call.arguments.get("steps_per_epoch")
        train = call.side("train")
        validation = call.side("val")
        suffix = _training_suffix(has_validation=validation is not None)
        if isinstance(train, tuple) and 0 < (steps or 0) < len(train[0]) // batch_size:
            train = _ShuffledBatches(train[0], train[1], batch_size)

        changing = None
        if isinstance(train, tuple):
            _save_pair(train, suffix, folder)
        else:
            epochs = EpochBatches(train, steps, "steps_per_epoch")
            first_pass = save_batches(epochs, suffix, folder)
            batch_size = first_pass.batch_size
            if epochs.is_partial or is_random(epochs, first_pass):
                changing = epochs

        if validation is not None:
            _save_validation(validation, call.arguments, batch_size, folder)
        elif changing:
            raise InputError("The batches change in each epoch, so none can be held out. Give some.", "validation_data")
        return cls(folder, batch_size, validation is not None, changing)

    def training(self, name: str) -> Array:
        """The training side's `x` or `y`, memory-mapped."""
        suffix = _training_suffix(has_validation=self.has_validation)
        array: Array = np.load(self.folder / f"{name}{suffix}.npy", mmap_mode="r")
        return array

    def section(self, model: keras.Model) -> dict[str, Any]:
        """The spec's `dataset`. Nothing is scaled, turned or renumbered: the model takes what it was given."""
        x = self.training("x")
        layout = {2: {"layout": "signal", "channels": "last"}, 3: {"layout": "image", "channels": "last"}}
        as_given = {"source": str(self.folder), "scale": "none", "group_by": "none", "test": 0}
        return as_given | layout.get(x.ndim - 1, {}) | self._task(model, x[:2])

    def _task(self, model: keras.Model, samples: Array) -> dict[str, Any]:
        """Decides the task from the labels, the model's outputs and its loss."""
        try:
            output = model(np.asarray(samples, np.float32), training=False)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The model cannot take samples of shape {samples.shape[1:]}. {cause}", "x") from error
        if len(getattr(output, "shape", ())) != 2:
            raise InputError("cnntune trains models that give one row of classes, tags or numbers.", "hypermodel")
        width = int(output.shape[1])
        y = np.asarray(self.training("y"))
        y = y.reshape(len(y), -1)
        if y.dtype.kind not in "biuf":
            raise InputError("The labels must be numbers, as for `model.fit`.", "y")
        loss = getattr(model, "loss", None)
        loss_name = str(getattr(loss, "name", None) or getattr(loss, "__name__", loss)).lower()
        are_zero_or_one = bool(np.isin(y, (0, 1)).all())
        are_distributions = y.shape[1] > 1 and y.min() >= 0 and np.allclose(y.sum(axis=1), 1, atol=1e-3)
        if y.shape[1] == 1 < width:
            return {"task": "classification", "class_count": width}
        # Batches that change may blend their one-hot rows, as mixup does.
        are_classes = are_zero_or_one or (are_distributions and self.changing)
        if any(part in loss_name for part in _REGRESSION_LOSSES) or not are_classes:
            return {"task": "regression"}
        # Outputs that do not sum to 1 are tags, even where each sample happens to have one.
        if width == 1 or (are_distributions and ("binary" not in loss_name or np.allclose(np.sum(output, axis=1), 1))):
            return {"task": "classification", "class_count": max(width, 2)}
        return {"task": "multilabel"}


def _training_suffix(*, has_validation: bool) -> str:
    """Arrays without a side in their name are split by the import."""
    if has_validation:
        return "_train"
    return ""


def _save_validation(validation: Any, arguments: dict[str, Any], batch_size: int, folder: Path) -> None:
    """Saves as much of the validation data as `model.fit` would read."""
    steps = arguments.get("validation_steps")
    if not isinstance(validation, tuple):
        save_batches(EpochBatches(validation, steps, "validation_steps"), "_val", folder)
        return
    x, y = validation
    if steps:
        count = steps * (arguments.get("validation_batch_size") or batch_size)
        x, y = x[:count], y[:count]
    _save_pair((x, y), "_val", folder)


def _save_pair(pair: tuple[Array, Array], suffix: str, folder: Path) -> None:
    x, y = pair
    if x.dtype != np.uint8:
        x = x.astype(np.float32)
    np.save(folder / f"x{suffix}.npy", x)
    if y.dtype == object:
        y = np.array(y.tolist())
    np.save(folder / f"y{suffix}.npy", y)


def _length(source: Any) -> int | None:
    """The number of batches, or None if that is unknown or endless."""
    if isinstance(source, tf.data.Dataset):
        count = int(source.cardinality())
        return count if count >= 0 else None
    if isinstance(source, Sized):
        return len(source)
    return getattr(source, "num_batches", None)


def _never_ends(source: Any) -> bool:
    """Whether a source of unknown length is endless."""
    if isinstance(source, tf.data.Dataset):
        return bool(source.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(source, keras.utils.PyDataset)

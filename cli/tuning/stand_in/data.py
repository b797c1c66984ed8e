"""Saves the data of a `search` just as it was given, and says how it is to be read."""

import itertools
from collections.abc import Iterator, Sized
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
_KERAS_BATCH = 32
_FOR_AMOUNTS = ("mse", "mae", "mape", "msle", "squared", "absolute", "huber", "cosh", "poisson")
"""Parts of the names of losses."""


class EpochBatches:
    """Each pass over it gives the batches that `model.fit` would take in its next epoch."""

    def __init__(self, source: Any, steps: int | None, name: str) -> None:
        """`name` is that of the argument which gives the `steps`."""
        length = _length(source)
        if length is None and not steps and (isinstance(source, Iterator) or _never_ends(source)):
            raise InputError("These batches have no end. Say how many make an epoch.", name)
        # `len(x) // batch_size` is how scripts say "all of them".
        self.is_cut = bool(steps) and steps not in (length, (length or 0) - 1)
        self._source, self._steps, self._random = source, steps, Random(0)
        self._endless = itertools.chain.from_iterable(itertools.takewhile(bool, map(self._started, itertools.count())))

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self._endless, self._steps) if self.is_cut else self._whole_pass()

    def _started(self, _: int) -> Any:
        """Empty once a generator is spent."""
        batches = self._whole_pass()
        return (first := list(itertools.islice(batches, 1))) and itertools.chain(first, batches)

    def _whole_pass(self) -> Iterator[Any]:
        source = self._source
        if isinstance(source, tf.data.Dataset):
            yield from source.as_numpy_iterator()
        elif isinstance(source, keras.utils.PyDataset):
            source.on_epoch_begin()
            length = _length(source)
            for index in itertools.count() if length is None else self._random.sample(range(length), length):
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
    folder: Path
    batch_size: int
    has_validation: bool
    changing: EpochBatches | None
    """The training batches, if each epoch has others."""

    @classmethod
    def of(cls, call: SearchCall, folder: Path) -> "SavedData":
        batch_size, changing, given = call.arguments.get("batch_size") or _KERAS_BATCH, None, call.arguments
        train, validation = call.side("train"), call.side("val")
        suffix = "" if validation is None else "_train"
        if isinstance(train, tuple) and 0 < (given.get("steps_per_epoch") or 0) < len(train[0]) // batch_size:
            train = _ShuffledBatches(train[0], train[1], batch_size)
        if isinstance(train, tuple):
            _save_pair(train, suffix, folder)
        else:
            epochs = EpochBatches(train, given.get("steps_per_epoch"), "steps_per_epoch")
            first = save_batches(epochs, suffix, folder)
            batch_size, changing = first.batch_size, epochs if epochs.is_cut or is_random(epochs, first) else None
        if isinstance(validation, tuple):
            steps, size = given.get("validation_steps"), given.get("validation_batch_size") or batch_size
            read = slice(steps * size if steps else None)
            _save_pair((validation[0][read], validation[1][read]), "_val", folder)
        elif validation is not None:
            save_batches(EpochBatches(validation, given.get("validation_steps"), "validation_steps"), "_val", folder)
        elif changing:
            raise InputError("The batches change in each epoch, so none can be held out. Give some.", "validation_data")
        return cls(folder, batch_size, validation is not None, changing)

    def training(self, name: str) -> Array:
        array: Array = np.load(self.folder / f"{name}{'_train' * self.has_validation}.npy", mmap_mode="r")
        return array

    def section(self, model: keras.Model) -> dict[str, Any]:
        """The spec's `dataset`. Nothing is scaled, turned or renumbered: the model takes what it was given."""
        x = self.training("x")
        layout = {2: {"layout": "signal", "channels": "last"}, 3: {"layout": "image", "channels": "last"}}
        as_given = {"source": str(self.folder), "scale": "none", "group_by": "none", "test": 0}
        return as_given | layout.get(x.ndim - 1, {}) | self._task(model, x[:2])

    def _task(self, model: keras.Model, samples: Array) -> dict[str, Any]:
        try:
            output = model(np.asarray(samples, np.float32), training=False)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The model cannot take samples of shape {samples.shape[1:]}. {cause}", "x") from error
        if len(getattr(output, "shape", ())) != 2:
            raise InputError("cnntune trains models that give one row of classes, tags or numbers.", "hypermodel")
        y, width = np.asarray(self.training("y")), int(output.shape[1])
        y = y.reshape(len(y), -1)
        if y.dtype.kind not in "biuf":
            raise InputError("The labels must be numbers, as for `model.fit`.", "y")
        loss = getattr(model, "loss", None)
        loss_name = str(getattr(loss, "name", None) or getattr(loss, "__name__", loss)).lower()
        are_flags = bool(np.isin(y, (0, 1)).all())
        is_one_of = y.shape[1] > 1 and y.min() >= 0 and np.allclose(y.sum(axis=1), 1, atol=1e-3)
        if y.shape[1] == 1 < width:
            return {"task": "classification", "class_count": width}
        if any(part in loss_name for part in _FOR_AMOUNTS) or not (are_flags or (is_one_of and self.changing)):
            return {"task": "regression"}
        # Outputs that do not sum to 1 are tags, even where each sample happens to have one.
        if width == 1 or (is_one_of and ("binary" not in loss_name or np.allclose(np.sum(output, axis=1), 1))):
            return {"task": "classification", "class_count": max(width, 2)}
        return {"task": "multilabel"}


def _save_pair(pair: tuple[Array, Array], suffix: str, folder: Path) -> None:
    for name, values in zip("xy", pair, strict=True):
        plain = values.astype(np.float32) if name == "x" and values.dtype != np.uint8 else values
        np.save(folder / f"{name}{suffix}.npy", np.array(plain.tolist()) if plain.dtype == object else plain)


def _length(source: Any) -> int | None:
    if isinstance(source, tf.data.Dataset):
        return count if (count := int(source.cardinality())) >= 0 else None
    return len(source) if isinstance(source, Sized) else getattr(source, "num_batches", None)


def _never_ends(source: Any) -> bool:
    is_dataset = isinstance(source, tf.data.Dataset)
    return (
        source.cardinality() == tf.data.INFINITE_CARDINALITY
        if is_dataset
        else isinstance(source, keras.utils.PyDataset)
    )

"""`training.pipeline`: the user's function from one `tf.data.Dataset` to another, at one point of the space."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.dataset.packed import statistics
from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, Scaling
from cnntune.worker.contract import CodeError, FatalSearchError, Workspace
from cnntune.worker.training.sources.user_code.loader import explain, load, registered_file
from cnntune.worker.training.sources.user_code.parameters import OutOfRangeError, TrialParameters
from cnntune.worker.training.sources.user_code.patches import parallel_maps
from cnntune.worker.training.sources.weights import contained
from cnntune.worker.training.tasks.base import Array

FIELD = "training.pipeline"
_SLIPS = (NameError, ImportError, AttributeError)
"""They say nothing about the point."""
_BATCH = 64
_STILL_PIXELS = 4.0
"""Values whose spread changes by less than this factor, and which stay above zero, have not been scaled."""


class PointError(Exception):
    """The pipeline fails with these values, though it may work with others."""


class Pipeline:
    def __init__(self, workspace: Workspace, plan: SearchPlan, hp: TrialParameters) -> None:
        self._reference = reference = plan.spec.code_references()[FIELD]
        self.function, self.hp = load(workspace, reference, FIELD), hp
        self._file, self._packed = registered_file(workspace, reference, FIELD), plan.info
        self._threads = workspace.share.threads
        if not callable(self.function) or not 3 <= len(inspect.signature(self.function).parameters) <= 4:
            raise CodeError(f"{reference} must be a function of `hp`, `dataset` and `training`.", FIELD)

    @property
    def identity(self) -> object:
        return hashlib.sha256(self._file.read_bytes()).hexdigest(), self._reference, dict(self.hp.values)

    def __call__(self, dataset: tf.data.Dataset, *, training: bool, epoch: Any = None) -> tf.data.Dataset:
        """`epoch` is a variable that holds the number of each pass, for a function with a fourth argument."""
        more = [epoch if epoch is not None else tf.constant(0, tf.int64)]
        with self.explained(), contained(), tf.device("/CPU:0"), parallel_maps(self._threads):
            made = self.function(
                self.hp, dataset, training, *more[: len(inspect.signature(self.function).parameters) - 3]
            )
        spec = getattr(made, "element_spec", None)
        if not (isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(each, tf.TensorSpec) for each in spec)):
            raise refusal(f"It must return a tf.data.Dataset of (x, y), but gives {spec or type(made).__name__}.")
        return made

    def declare(self, samples: Array) -> None:
        """Lets the function ask for the parameters that only training uses."""
        self(self.dataset_of(samples), training=True)

    def dataset_of(self, samples: Array, labels: Array | None = None) -> tf.data.Dataset:
        labels = self._any_labels(len(samples)) if labels is None else labels
        with tf.device("/CPU:0"):
            return tf.data.Dataset.from_tensor_slices((samples.astype(np.float32), raw_labels(labels, self._packed)))

    def prepare(self, samples: Array, labels: Array | None = None) -> Array:
        """What it makes of validation samples. Each must come back, in its place and with its label."""
        labels = self._any_labels(len(samples)) if labels is None else labels
        made = self(self.dataset_of(samples, labels), training=False)
        with self.explained(), tf.device("/CPU:0"):
            pairs = list(made.take(len(samples) + 1).as_numpy_iterator())
        if len(pairs) != len(samples) or not all(map(_is_same_label, (y for _, y in pairs), labels)):
            raise refusal(
                "When `training` is false, it must give each sample once, in order and with its own label. "
                "cnntune shuffles and makes the batches: after `batch`, end with `unbatch`."
            )
        if len({x.shape for x, _ in pairs}) > 1 or not 1 <= pairs[0][0].ndim <= 3:
            raise refusal("Its samples must all have one shape, of one to three axes. Resize or pad them.")
        return np.stack([x for x, _ in pairs], dtype=np.float32)

    def info(self, samples: Array, labels: Array | None = None) -> DatasetInfo:
        """Describes what it makes of such training samples. Pixels that it has scaled are not scaled again."""
        made, packed = self.prepare(samples, labels), self._packed
        if not np.allclose(made[:_BATCH], self.prepare(samples[:_BATCH], None if labels is None else labels[:_BATCH])):
            raise refusal("When `training` is false, it must not be random. Put augmentation under `if training:`.")
        measured = statistics.with_inputs_like(packed, made)
        if packed.kind != "images":
            return measured
        change = made.std() / max(samples.std(), 1e-9)
        if 1 / _STILL_PIXELS < change < _STILL_PIXELS and made.min() > -float(samples.max()) / _STILL_PIXELS:
            return measured.model_copy(update={"dtype": packed.dtype, "scaling": packed.scaling})
        return measured.model_copy(update={"scaling": Scaling()})

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (InputError, FatalSearchError, OutOfRangeError):
            raise
        except _SLIPS as error:
            raise CodeError(explain(error, self._file), FIELD) from error
        except Exception as error:
            raise PointError(f"{FIELD}: {explain(error, self._file)}") from error

    def _any_labels(self, count: int) -> Array:
        places, outputs = np.arange(count) % self._packed.outputs, self._packed.outputs
        return places if self._packed.rules.is_exclusive else np.eye(outputs)[places]


def raw_labels(y: Array, info: DatasetInfo) -> Array:
    """As the function gets them: a class number, a 0 or 1 for each tag, or the targets in their own units."""
    if info.rules.is_exclusive:
        return y.astype(np.int32)
    return y.astype(np.float64 if info.has_wide_targets else np.float32)


def refusal(message: str) -> FatalSearchError:
    return FatalSearchError(f"{FIELD}: {message}")


def _is_same_label(given: Array, own: Array) -> bool:
    """A class number may have become one-hot, and been smoothed."""
    given, own = np.ravel(given), np.ravel(own)
    if given.size > 1 and own.size == 1 and own.dtype.kind in "iu":
        return bool(given.argmax() == own[0] and abs(given.sum() - 1) < 1e-3)
    return given.size == own.size and bool(np.allclose(given, own))

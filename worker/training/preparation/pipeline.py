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
_MISTAKES = (NameError, ImportError, AttributeError)
"""Errors that come from a bug in the user's code, and not from one point's values."""
_REPEATED_SAMPLES = 64
"""How many samples go through the pipeline a second time, to check that it is not random."""
_PIXEL_FACTOR = 4.0
"""Pixels count as unscaled if their spread changes by less than this factor, and they do not go far below zero."""
_ARGUMENTS = 3
"""The user's function takes `hp`, `dataset` and `training`, and may take the epoch as one more."""


class PointError(Exception):
    """The pipeline fails with these values, though it may work with others."""


class Pipeline:
    """The user's pipeline function, with the parameters of one point."""

    def __init__(self, workspace: Workspace, plan: SearchPlan, hp: TrialParameters) -> None:
        self._reference = plan.spec.code_references()[FIELD]
        self.function = load(workspace, self._reference, FIELD)
        self.hp = hp
        self._file = registered_file(workspace, self._reference, FIELD)
        self._packed = plan.info
        self._threads = workspace.share.threads
        arguments = len(inspect.signature(self.function).parameters) if callable(self.function) else 0
        if arguments not in (_ARGUMENTS, _ARGUMENTS + 1):
            raise CodeError(f"{self._reference} must be a function of `hp`, `dataset` and `training`.", FIELD)
        self._takes_epoch = arguments > _ARGUMENTS

    @property
    def identity(self) -> object:
        """For cache keys: the file's content, the function's name, and the values that it has asked for."""
        return hashlib.sha256(self._file.read_bytes()).hexdigest(), self._reference, dict(self.hp.values)

    def __call__(self, dataset: tf.data.Dataset, *, training: bool, epoch: Any = None) -> tf.data.Dataset:
        """Applies the function. `epoch` is a variable with the number of each pass, for a function that takes it."""
        arguments = [self.hp, dataset, training]
        if epoch is None:
            epoch = tf.constant(0, tf.int64)
        if self._takes_epoch:
            arguments.append(epoch)
        with self.explained(), contained(), tf.device("/CPU:0"), parallel_maps(self._threads):
            made = self.function(*arguments)
        spec = getattr(made, "element_spec", None)
        if not (isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(each, tf.TensorSpec) for each in spec)):
            raise refusal(f"It must return a tf.data.Dataset of (x, y), but gives {spec or type(made).__name__}.")
        return made

    def declare(self, samples: Array) -> None:
        """Lets the function ask for the parameters that only training uses."""
        self(self._dataset_of(samples, self._made_up_labels(len(samples))), training=True)

    def _dataset_of(self, samples: Array, labels: Array) -> tf.data.Dataset:
        with tf.device("/CPU:0"):
            return tf.data.Dataset.from_tensor_slices((samples.astype(np.float32), raw_labels(labels, self._packed)))

    def prepare(self, samples: Array, labels: Array | None = None) -> Array:
        """What the function makes of validation samples. Each must come back, in its place and with its label."""
        if labels is None:
            labels = self._made_up_labels(len(samples))
        made = self(self._dataset_of(samples, labels), training=False)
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
        """Describes the data set as the function prepares it, measured on these training samples."""
        if labels is None:
            labels = self._made_up_labels(len(samples))
        made = self.prepare(samples, labels)
        again = self.prepare(samples[:_REPEATED_SAMPLES], labels[:_REPEATED_SAMPLES])
        if not np.allclose(made[:_REPEATED_SAMPLES], again):
            raise refusal("When `training` is false, it must not be random. Put augmentation under `if training:`.")
        packed = self._packed
        measured = statistics.with_inputs_like(packed, made)
        if packed.kind != "images":
            return measured
        if _are_still_pixels(made, samples):
            return measured.model_copy(update={"dtype": packed.dtype, "scaling": packed.scaling})
        # The function has scaled the pixels, so they must not be scaled again.
        return measured.model_copy(update={"scaling": Scaling()})

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns an error in the user's function into a CodeError or a PointError that names its line."""
        try:
            yield
        except (InputError, FatalSearchError, OutOfRangeError):
            raise
        except _MISTAKES as error:
            raise CodeError(explain(error, self._file), FIELD) from error
        except Exception as error:
            raise PointError(f"{FIELD}: {explain(error, self._file)}") from error

    def _made_up_labels(self, count: int) -> Array:
        outputs = self._packed.outputs
        classes = np.arange(count) % outputs
        if self._packed.rules.is_exclusive:
            return classes
        return np.eye(outputs)[classes]


def raw_labels(y: Array, info: DatasetInfo) -> Array:
    """Labels as the user's function gets them: a class number, a 0 or 1 for each tag, or targets in their own units."""
    if info.rules.is_exclusive:
        return y.astype(np.int32)
    if info.has_wide_targets:
        return y.astype(np.float64)
    return y.astype(np.float32)


def refusal(message: str) -> FatalSearchError:
    """The error that ends a search whose pipeline breaks a rule."""
    return FatalSearchError(f"{FIELD}: {message}")


def _are_still_pixels(made: Array, pixels: Array) -> bool:
    spread_ratio = made.std() / max(pixels.std(), 1e-9)
    keeps_spread = 1 / _PIXEL_FACTOR < spread_ratio < _PIXEL_FACTOR
    return bool(keeps_spread and made.min() > -float(pixels.max()) / _PIXEL_FACTOR)


def _is_same_label(returned: Array, original: Array) -> bool:
    """Whether the function has kept a label. It may have made a class number one-hot, and smoothed that."""
    returned, original = np.ravel(returned), np.ravel(original)
    is_class_number = original.size == 1 and original.dtype.kind in "iu"
    if is_class_number and returned.size > 1:
        return bool(returned.argmax() == original[0] and abs(returned.sum() - 1) < 1e-3)
    return returned.size == original.size and bool(np.allclose(returned, original))

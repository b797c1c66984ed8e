"""What `auto` means for the batch size, mixed precision and XLA, and how large a micro-batch starts."""

import hashlib
import json
import math
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import keras
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Assignment, OutOfMemoryError
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import Device, cpu_has_bfloat16, memory_for_training
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.sources.network import Network

_BATCH_SIZES = (16, 32, 64, 128, 256, 512, 1024)
_FEWEST_STEPS = 50
_NEAR_BEST = 1.15
_WORTH_A_CHANGE = 1.15
_HALF_PRECISION_FLOPS = 1_000_000
"""Below this much work for a sample, casting costs a CPU more than 16-bit arithmetic saves."""
_BYTES_PER_ACTIVATION = 12
"""Four each for a layer's output, its gradient, and the kernels' own buffers."""


class Measurements:
    """Timings on one device. Each is taken once, and kept in a file of its own."""

    def __init__(self, cache: Path, device: Device, *subject: object) -> None:
        self._folder = cache / "measurements-3"
        self._subject = [device.name, device.onednn, tf.__version__, keras.__version__, *subject]

    @classmethod
    def of(cls, setup: TrialSetup) -> Self:
        """For models of the trial's makeup, and of about its size."""
        size = [round(math.log2(amount + 1)) for amount in setup.size]
        return cls(setup.workspace.cache, setup.feed.device, size, setup.makeup)

    def known(self, what: object) -> float | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return float(json.loads(self._file(what).read_text())["seconds"])
        return None

    def recall(self, what: object, measure: Callable[[], float]) -> float:
        if (seconds := self.known(what)) is not None:
            return seconds
        return self.keep(what, measure())

    def keep(self, what: object, seconds: float) -> float:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft = self._file(what).with_suffix(f".{uuid.uuid4().hex}")
            draft.write_text(json.dumps({"subject": repr([*self._subject, what]), "seconds": seconds}))
            draft.replace(self._file(what))
        return seconds

    def _file(self, what: object) -> Path:
        return self._folder / f"{hashlib.sha256(repr([*self._subject, what]).encode()).hexdigest()[:24]}.json"


def choose_speedups(recipe: Recipe, device: Device, flops: int, seconds: Callable[[Speedups], float]) -> Speedups:
    """`seconds` times a step, and is asked only on a GPU."""
    if not device.is_gpu:
        pays = device.onednn and flops >= _HALF_PRECISION_FLOPS and cpu_has_bfloat16()
        half = pays if recipe.mixed_precision == "auto" else recipe.mixed_precision
        return Speedups(onednn=device.onednn and recipe.xla is not True, half_precision=half, xla=recipe.xla is True)
    best, *others = (
        Speedups(half_precision=half, xla=xla)
        for xla in _options(recipe.xla)
        # `fast` has no loss scaling, which float16 needs.
        for half in _options(device.half == "bfloat16" and recipe.mixed_precision)
    )
    for speedups in others:
        if seconds(speedups) * _WORTH_A_CHANGE < seconds(best):
            best = speedups
    return best


def choose_batch_size(samples: int, largest: int, seconds_per_sample: Callable[[int], float]) -> int:
    """The smallest batch that is nearly as fast as any that fits and leaves enough steps in an epoch."""
    sizes = [size for size in _BATCH_SIZES if size <= min(samples // _FEWEST_STEPS, largest)]
    if len(sizes) < 2:
        return max(min(_BATCH_SIZES[0], largest), 1)
    timings: dict[int, float] = {}
    for size in sizes:
        timings[size] = seconds_per_sample(size)
        if timings[size] * _NEAR_BEST > timings.get(size // 2, math.inf):
            break
    return next(size for size, seconds in timings.items() if seconds <= min(timings.values()) * _NEAR_BEST)


def samples_that_fit(network: Network, state_bytes: int, feed: Feed) -> int:
    """A GPU reports a lack of memory. On a CPU the kernel kills for it, or oneDNN crashes, so it is foreseen."""
    if feed.device.is_gpu:
        return feed.epoch_samples
    return max((memory_for_training() - 3 * state_bytes) // (_BYTES_PER_ACTIVATION * sum(network.activation_sizes)), 1)


def first_micro_batch(batch_size: int, fitting: int, assignment: Assignment) -> int:
    size = batch_size
    while size > fitting:
        size = -(-size // 2)
    # Each kill costs a new trainer, so it takes a larger cut than a caught error does.
    for _ in range(assignment.memory_kills):
        if size == 1:
            raise OutOfMemoryError("The system killed the trainer for memory, even at one sample a step.")
        size = -(-size // 4)
    return min(size, (assignment.profile and assignment.profile.micro_batch_size) or size)


def _options(setting: bool | str) -> tuple[bool, ...]:
    return (False, True) if setting == "auto" else (bool(setting),)

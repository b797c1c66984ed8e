"""What `auto` means for the batch size, mixed precision, XLA and the steps in a call, and how much fits in memory."""

import math
from collections.abc import Callable

from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Assignment, OutOfMemoryError
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import Device, cpu_has_bfloat16, memory_for_training
from cnntune.worker.training.engines.base import SECONDS_PER_CALL
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.sources.network import Network

_BATCH_SIZES = (16, 32, 64, 128, 256, 512, 1024)
_FEWEST_STEPS = 50
"""In an epoch. A larger batch is quicker for each sample, but leaves the optimizer fewer updates."""
_NEAR_BEST = 1.15
"""A batch size that takes up to this many times as long for each sample as the best one counts as equally fast."""
_WORTH_A_CHANGE = 1.15
"""Half precision and XLA change the rounding, so each has to be this many times as fast to be chosen."""
_HALF_PRECISION_FLOPS = 1_000_000
"""Below this much work for a sample, casting costs a CPU more than 16-bit arithmetic saves."""
_MOST_STEPS_PER_CALL = 4096
_BYTES_PER_ACTIVATION = 12
"""Four each for a layer's output, its gradient, and the kernels' own buffers."""
_STATE_COPIES = 3
"""Room is left for this many times the weights and the optimizer's state: gradients and checkpoints copy them."""
_CUT_PER_KILL = 4
"""A kill for memory costs a new trainer, so it divides the micro-batch by more than the 2 of a caught error."""


def choose_speedups(recipe: Recipe, device: Device, flops: int, seconds: Callable[[Speedups], float]) -> Speedups:
    """The speed-ups of the `fast` engine: by rule on a CPU, and on a GPU by `seconds`, which times a step."""
    if not device.is_gpu:
        return _speedups_for_cpu(recipe, device, flops)
    # `fast` has no loss scaling, which float16 needs.
    half_values = _allowed(recipe.mixed_precision) if device.half == "bfloat16" else (False,)
    best, *others = (Speedups(half_precision=half, xla=xla) for xla in _allowed(recipe.xla) for half in half_values)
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
        # Once doubling the batch gains little, larger ones are not worth timing.
        if timings[size] * _NEAR_BEST > timings.get(size // 2, math.inf):
            break
    best = min(timings.values())
    return next(size for size, seconds in timings.items() if seconds <= best * _NEAR_BEST)


def choose_steps_per_call(seconds_per_step: float) -> int:
    """How many steps one call into TensorFlow takes, so that it lasts about `SECONDS_PER_CALL`."""
    return min(max(int(SECONDS_PER_CALL / seconds_per_step), 1), _MOST_STEPS_PER_CALL)


def samples_that_fit(network: Network, state_bytes: int, feed: Feed) -> int:
    """An estimate of the largest micro-batch that memory holds.

    On a CPU a lack of memory gets the trainer killed, or crashes oneDNN, so it has to be foreseen. A GPU raises an
    error that can be caught, so no limit is set there.
    """
    if feed.device.is_gpu:
        return feed.epoch_samples
    room = memory_for_training() - _STATE_COPIES * state_bytes
    bytes_per_sample = _BYTES_PER_ACTIVATION * sum(network.activation_sizes)
    return max(room // bytes_per_sample, 1)


def first_micro_batch(batch_size: int, fitting: int, assignment: Assignment) -> int:
    """The micro-batch size that an attempt starts with, given how many samples fit and how earlier attempts fared."""
    size = batch_size
    while size > fitting:
        size = math.ceil(size / 2)
    for _ in range(assignment.memory_kills):
        if size == 1:
            raise OutOfMemoryError("The system killed the trainer for memory, even at one sample a step.")
        size = math.ceil(size / _CUT_PER_KILL)
    if assignment.profile and assignment.profile.micro_batch_size:
        return min(size, assignment.profile.micro_batch_size)
    return size


def _speedups_for_cpu(recipe: Recipe, device: Device, flops: int) -> Speedups:
    if recipe.mixed_precision == "auto":
        half = device.onednn and flops >= _HALF_PRECISION_FLOPS and cpu_has_bfloat16()
    else:
        half = recipe.mixed_precision
    xla = recipe.xla is True
    return Speedups(onednn=device.onednn and not xla, half_precision=half, xla=xla)


def _allowed(setting: bool | str) -> tuple[bool, ...]:
    """The values that a setting of true, false or `auto` allows, the plainest first."""
    if setting == "auto":
        return False, True
    return (bool(setting),)

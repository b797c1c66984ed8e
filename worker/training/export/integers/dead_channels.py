"""Keeps the bias of a dead channel, whose weights are all but zero, within its 32 bits.

A bias is stored in steps of (the input's step) * (its channel's weights' step). Weight decay leaves some channels with
weights near 1e-10 and an ordinary bias, which is then more steps than 32 bits can count. LiteRT's quantiser lets it
wrap round to the other sign, and ONNX Runtime's clips it. MobileNetV3 small has dozens of such channels in its gates.
"""

import numpy as np

from cnntune.worker.training.export.integers.ranges import Range
from cnntune.worker.training.tasks.base import Array

_LEAST_SHARE = 1e-4
"""Of its bias, what a channel's largest weight must add over the input's range. The bias is then under 2^30 steps."""


def with_room_for_bias(kernel: Array, channel_axis: int, bias: Array, input_range: Range) -> Array:
    """The kernel with one weight of each dead channel raised, by far too little to show in an 8-bit output."""
    low, high = input_range
    if high == low:
        return kernel
    by_channel = np.moveaxis(kernel, channel_axis, 0)
    rows = by_channel.reshape(len(by_channel), -1).copy()
    least = _LEAST_SHARE * np.abs(bias) / (high - low)
    is_dead = np.abs(rows).max(axis=1) < least
    rows[is_dead, 0] = least[is_dead]
    return np.ascontiguousarray(np.moveaxis(rows.reshape(by_channel.shape), 0, channel_axis))

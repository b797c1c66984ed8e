"""The forward pass of frozen blocks, by the fastest means at hand."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
from cnntune.worker.training.backbones.layers import Builder
from cnntune.worker.training.backbones.openvino_pass import OpenVinoPass, load_openvino
from cnntune.worker.training.backbones.tensors import Array, Tensors
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.lone_samples import at_least_two

FrozenPass = Callable[[Array], Array]
"""From any number of samples to a row of float32 features for each. Its `BlockRange` starts at the first block."""

_CPU_BATCH = 8
_GPU_BATCH = 64
"""The first batch sizes of a `TensorFlowPass`. A larger batch keeps the device busier, and takes more memory."""


def frozen_pass(
    block_range: BlockRange,
    adapter: InputAdapter,
    tensors: Tensors,
    dtype: Any,
    threads: int,
    *,
    on_gpu: bool,
    bfloat16: bool,
) -> FrozenPass:
    """OpenVINO's pass on a CPU, if it is installed, and else TensorFlow's. `dtype` is the samples'."""
    if on_gpu:
        return TensorFlowPass(block_range, adapter, tensors, _GPU_BATCH)
    if load_openvino() is None:
        return TensorFlowPass(block_range, adapter, tensors, _CPU_BATCH)
    return OpenVinoPass(block_range, adapter, tensors, dtype, threads, bfloat16=bfloat16)


def keras_model(block_range: BlockRange, adapter: InputAdapter, tensors: Tensors) -> keras.Model:
    builder = Builder(tensors, block_range.name)
    inputs = keras.Input(adapter.shape)
    x = builder.block_range(block_range, builder.adapter(inputs, adapter, block_range.side))
    return keras.Model(inputs, builder.row(x), name=block_range.name)


class TensorFlowPass:
    """A `FrozenPass` through Keras layers. It halves its batch whenever memory runs out."""

    def __init__(self, block_range: BlockRange, adapter: InputAdapter, tensors: Tensors, batch: int) -> None:
        model = keras_model(block_range, adapter, tensors)
        self._batch = batch
        self._forward = tf.function(
            lambda x: at_least_two(model, tf.cast(x, tf.float32)), reduce_retracing=True, autograph=False
        )

    def __call__(self, samples: Array) -> Array:
        while True:
            try:
                starts = range(0, len(samples), self._batch)
                return np.concatenate([self._forward(samples[at : at + self._batch]).numpy() for at in starts])
            except tf.errors.OpError as error:
                if self._batch == 1 or not is_out_of_memory(error):
                    raise
                self._batch //= 2

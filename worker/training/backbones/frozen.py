"""The forward pass of frozen blocks, by the fastest means at hand."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.backbones.stretch import Intake, Stretch
from cnntune.worker.training.backbones.layers import Builder
from cnntune.worker.training.backbones.openvino_pass import OpenVinoPass, load_openvino
from cnntune.worker.training.backbones.tensors import Array, Tensors
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.lone_samples import at_least_two

FrozenPass = Callable[[Array], Array]
"""From any number of samples to a row of float32 features for each, from a stretch that starts at the first block."""

_CPU_BATCH, _GPU_BATCH = 8, 64


def frozen_pass(
    stretch: Stretch, intake: Intake, tensors: Tensors, dtype: Any, threads: int, *, on_gpu: bool, bfloat16: bool
) -> FrozenPass:
    if on_gpu or load_openvino() is None:
        return TensorFlowPass(stretch, intake, tensors, _GPU_BATCH if on_gpu else _CPU_BATCH)
    return OpenVinoPass(stretch, intake, tensors, dtype, threads, bfloat16=bfloat16)


def keras_model(stretch: Stretch, intake: Intake, tensors: Tensors) -> keras.Model:
    builder = Builder(tensors, stretch.name)
    inputs = keras.Input(intake.shape)
    x = builder.stretch(stretch, builder.intake(inputs, intake, stretch.side))
    return keras.Model(inputs, builder.row(x), name=stretch.name)


class TensorFlowPass:
    def __init__(self, stretch: Stretch, intake: Intake, tensors: Tensors, batch: int) -> None:
        model = keras_model(stretch, intake, tensors)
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

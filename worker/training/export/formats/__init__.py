"""A module for each format. Its `write` converts a model, and its `run` opens the result in the format's runtime.

ONNX and LiteRT also have `replace_card`, and `write_integers`, which can keep the file of floats that it starts from.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.runtime.hardware import usable_cores
from cnntune.spec.wire.shipping import Format

FEWEST_ROUNDED = 4096
"""A layer with fewer weights keeps them in full. Such layers hold little of a model's size, and much of the error."""
_FEWEST_FOR_A_THREAD = 16
"""Each thread opens the model anew, which does not pay for fewer samples than this."""

Runner = Callable[[NDArray[Any]], NDArray[Any]]
"""From a batch of one sample to its outputs, both as floats. It uses one thread."""
Forward = Callable[[Any], Any]
"""From a TensorFlow batch to its outputs."""


def module_for(kind: Format) -> ModuleType:
    """The module that writes and runs a format. It is imported on demand, since each needs packages of its own."""
    return import_module(f"{__name__}.{kind}")


def run_on_all_cores(open_runner: Callable[[], Runner], samples: NDArray[Any]) -> NDArray[Any]:
    """The outputs for all the samples, in their order."""

    def outputs(part: NDArray[Any]) -> NDArray[Any]:
        run = open_runner()
        return np.concatenate([run(sample[None].astype(np.float32)) for sample in part])

    threads = max(min(usable_cores(), len(samples) // _FEWEST_FOR_A_THREAD), 1)
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(outputs, np.array_split(samples, threads))))

"""Every patch that cnntune makes to a library's module or class while it runs the user's code.

Each lasts only for a `with` block, and `tests/preparation/test_patches.py` fails if a patched name changes.
"""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import keras
import keras_tuner
import tensorflow as tf

from cnntune.worker.training.sources.user_code.overriding import overridden


class WorkStarted(BaseException):
    """The user's file began a search or a training run while it was being imported.

    It is not an Exception, so that the file's own `except Exception` does not swallow it.
    """

    def __init__(self, work: str, frames: list[traceback.FrameSummary]) -> None:
        super().__init__(work)
        self.work = work
        self.frames = frames


@contextmanager
def no_search_or_training() -> Iterator[None]:
    """Raises WorkStarted where the code makes a KerasTuner tuner or trains a Keras model.

    Without it, importing a script would run that script's whole search or training in every trainer. A tuner is stopped
    as it is made, since with `overwrite=True` its constructor deletes the user's earlier results.
    """
    with (
        overridden(keras_tuner.engine.base_tuner.BaseTuner, "__init__", _stopper("search")),
        overridden(keras.Model, "fit", _stopper("training")),
        overridden(keras.Model, "train_on_batch", _stopper("training")),
    ):
        yield


@contextmanager
def no_arguments_or_bytecode(file: Path) -> Iterator[None]:
    """Gives `file` an empty command line, and keeps Python from writing bytecode for the modules that it imports.

    The file's own `argparse` would otherwise read the trainer's arguments. Bytecode is dated to the second, so Python
    could go on using it after an edit.
    """
    with overridden(sys, "argv", [str(file)]), overridden(sys, "dont_write_bytecode", True):
        yield


@contextmanager
def parallel_maps(threads: int) -> Iterator[None]:
    """Makes `Dataset.map` use `threads` threads wherever its caller does not say how many.

    Left alone, tf.data runs a `map` that draws random numbers, as augmentation does, on one thread.
    docs/how-to/pipeline.md promises all of the worker's cores.
    """
    if threads <= 1:
        yield
        return
    plain_map = tf.data.Dataset.map

    def parallel_map(dataset: Any, map_func: Any, num_parallel_calls: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not num_parallel_calls:
            num_parallel_calls = None if kwargs.get("synchronous") else threads
        return plain_map(dataset, map_func, num_parallel_calls, *args, **kwargs)

    with overridden(tf.data.Dataset, "map", parallel_map):
        yield


def _stopper(work: str) -> Callable[..., NoReturn]:
    def stop(*_: Any, **__: Any) -> NoReturn:
        raise WorkStarted(work, traceback.extract_stack()[:-1])

    return stop

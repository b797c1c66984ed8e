"""Carries batches that change in each epoch, such as augmented ones, from the user's process to the workers.

Such a source seldom survives pickling, so it stays where it is. A worker asks for epoch N by a file `N.wanted`, and a
thread here draws that epoch into a folder `N-ID`. Every trial then reads the same draw, so the user's augmentation is
paid for once for each epoch, and not once for each trial as well.
"""

import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.cli.tuning.stand_in.data import EpochBatches
from cnntune.client.arrays import save_batches

_POLL_SECONDS = 0.01
_MOST_BYTES = 20 << 30
"""The disk that the draws may take. With less, late epochs are drawn again more often."""
_BLOCK_SAMPLES = 256
_FAILURE = "failure.txt"


@contextmanager
def drawing(epochs: EpochBatches, folder: Path) -> Iterator[None]:
    """Draws the epochs that workers ask for, during the block. An error of the user's source is raised at its end."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    is_over = threading.Event()
    errors: list[Exception] = []

    def serve() -> None:
        try:
            _serve(epochs, folder, is_over)
        except Exception as error:
            errors.append(error)
            (folder / _FAILURE).write_text(f"{type(error).__name__}: {error}", encoding="utf-8")

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        shutil.rmtree(folder, ignore_errors=True)
        if errors:
            raise errors[0]


def pipeline_of(folder: Path, x: Any, y: Any) -> Callable[..., tf.data.Dataset]:
    """A `training.pipeline` that reads each epoch's draw. `x` and `y` are one epoch's, and give the shapes."""
    count = len(x)
    blocks = tuple(tf.TensorSpec([None, *values.shape[1:]]) for values in (x, y))

    def pipeline(hp: Any, dataset: tf.data.Dataset, training: bool, epoch: Any) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def drawn(_: Any) -> tf.data.Dataset:
            return tf.data.Dataset.from_generator(_read, output_signature=blocks, args=(str(folder), epoch + 0, count))

        if not training:
            return dataset
        return tf.data.Dataset.range(1).flat_map(drawn).unbatch().apply(tf.data.experimental.assert_cardinality(count))

    return pipeline


def _serve(epochs: EpochBatches, folder: Path, is_over: threading.Event) -> None:
    room = min(_MOST_BYTES, shutil.disk_usage(folder).free // 2)
    sizes: dict[tuple[int, Path], int] = {}  # The bytes of each draw, by its epoch and its folder.
    while not is_over.wait(_POLL_SECONDS):
        request = min(folder.glob("*.wanted"), key=lambda path: int(path.stem), default=None)
        if request is None:
            continue
        epoch = int(request.stem)
        if not any(folder.glob(f"{epoch}-*")):
            # Every trial needs the early epochs, so the latest go first. One that is wanted again is drawn afresh.
            while sizes and sum(sizes.values()) > room:
                latest = max(sizes)
                shutil.rmtree(latest[1])
                del sizes[latest]
            draft = folder / "draft"
            draft.mkdir()
            save_batches(epochs, "", draft)
            draw = draft.rename(folder / f"{epoch}-{uuid.uuid4().hex}")
            sizes[epoch, draw] = (draw / "x.npy").stat().st_size
        request.unlink()


def _read(folder_name: bytes, epoch: int, count: int) -> Iterator[tuple[Any, Any]]:
    x, y = _drawn(Path(folder_name.decode()), int(epoch))
    for start in range(0, count, _BLOCK_SAMPLES):
        # A draw that ends in a short batch may have a few samples less than the first had.
        rows = np.arange(start, min(start + _BLOCK_SAMPLES, count)) % len(x)
        yield x[rows].astype(np.float32, copy=False), y[rows].astype(np.float32, copy=False)


def _drawn(folder: Path, epoch: int) -> tuple[Any, Any]:
    """Runs in a worker: asks for an epoch's samples and labels, and waits for them."""
    while not (folder / _FAILURE).exists():
        for draw in folder.glob(f"{epoch}-*"):
            with suppress(FileNotFoundError):
                return np.load(draw / "x.npy", mmap_mode="r"), np.load(draw / "y.npy")
        (folder / f"{epoch}.wanted").touch()
        time.sleep(_POLL_SECONDS)
    raise RuntimeError(f"The batches could not be drawn. {(folder / _FAILURE).read_text(encoding='utf-8')}")

"""Reads samples on every core, in order, with only a few of them in memory."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from cnntune.dataset.context import ImportContext, SampleError
from cnntune.dataset.files.streams import READ_ERRORS, raise_machine_fault

Sample = TypeVar("Sample")
Reader = Callable[[str], Any]
Results = list[Any]
"""Each sample, or a string with the reason why it cannot be used."""

# The most in one task. Larger tasks have less overhead, and hold more memory.
_CHUNK_SAMPLES = 32
_CHUNK_BYTES = 2**20
_CHUNKS_WORTH_A_PROCESS = 4
_PENDING_PER_CORE = 3
"""How many tasks are submitted ahead, so that no core waits while results are written."""

_inherited: Reader
"""In a child process, the reader that it got by the fork. A closure cannot be sent along with each task."""


def read_samples(
    read: Callable[[str], Sample], paths: list[str], context: ImportContext, sample_bytes: int, *, decodes: bool = True
) -> Iterator[tuple[int, Sample]]:
    """Yields each readable sample with its position in `paths`, and reports the others to the context.

    `sample_bytes` is about the size of one result. `decodes` is false where reading is too cheap to need processes.
    """
    step = max(1, min(_CHUNK_SAMPLES, _CHUNK_BYTES // sample_bytes))
    position = 0
    chunks = [paths[start : start + step] for start in range(0, len(paths), step)]
    for results in _map(read, chunks, context.cores, decodes):
        for result in results:
            if isinstance(result, str):
                context.fail(paths[position], result)
            else:
                yield position, result
            position += 1
        context.progress(position, len(paths))


def _map(read: Reader, chunks: list[list[str]], cores: int | None, decodes: bool) -> Iterator[Results]:
    cores = cores or _usable_cores()
    processes = min(cores, len(chunks) // _CHUNKS_WORTH_A_PROCESS)
    pool: Executor
    task: Callable[[list[str]], Results]
    # Decoders hold the interpreter's lock for much of a small file's time, so threads stop gaining after a few cores.
    if decodes and processes > 1 and _can_fork():
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start_child, (read,))
        task = _read_in_child
    else:
        pool = ThreadPoolExecutor(cores)
        task = partial(_read_chunk, read)
    pending: deque[Future[Results]] = deque()
    with pool:
        for chunk in chunks:
            pending.append(pool.submit(task, chunk))
            if len(pending) > _PENDING_PER_CORE * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _can_fork() -> bool:
    """A fork would keep the locks of other threads, and a daemon process may not have children."""
    return sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.current_process().daemon


def _start_child(read: Reader) -> None:
    global _inherited
    _inherited = read
    gc.freeze()  # A collection would touch, and so copy, every object of the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _read_in_child(paths: list[str]) -> Results:
    return _read_chunk(_inherited, paths)


def _read_chunk(read: Reader, paths: list[str]) -> Results:
    results: Results = []
    for path in paths:
        try:
            results.append(read(path))
        except SampleError as error:
            results.append(str(error))
        except READ_ERRORS as error:
            raise_machine_fault(error)
            results.append(f"it cannot be read ({getattr(error, 'strerror', None) or error})")
    return results

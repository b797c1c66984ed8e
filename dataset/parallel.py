"""Reads samples on every core, in order, with only a few of them in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from cnntune.dataset.job import Array, Job, SampleError
from cnntune.dataset.trees import READ_ERRORS

_CHUNK_SAMPLES = 32
_CHUNK_BYTES = 2 * 2**20

Reader = Callable[[str], Array]


def read_samples(read: Reader, paths: list[str], job: Job, sample_bytes: int) -> Iterator[tuple[int, Array]]:
    """Yields each readable sample with its position in `paths`, and reports the others to the job."""
    step = max(1, min(_CHUNK_SAMPLES, _CHUNK_BYTES // sample_bytes))
    position = 0
    for results in _map(read, [paths[start : start + step] for start in range(0, len(paths), step)]):
        for result in results:
            if isinstance(result, str):
                job.fail(paths[position], result)
            else:
                yield position, result
            position += 1
        job.progress(position, len(paths))


def _map(read: Reader, chunks: list[list[str]]) -> Iterator[list[Array | str]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pending: deque[Future[list[Array | str]]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for chunk in chunks:
            pending.append(pool.submit(_read_chunk, read, chunk))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _read_chunk(read: Reader, paths: list[str]) -> list[Array | str]:
    """Each sample, or the reason why it cannot be used."""
    results: list[Array | str] = []
    for path in paths:
        try:
            results.append(read(path))
        except SampleError as error:
            results.append(str(error))
        except READ_ERRORS as error:
            results.append(f"it cannot be read ({getattr(error, 'strerror', None) or error})")
    return results

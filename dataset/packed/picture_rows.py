"""Gives batches from a packed set that keeps its image files, by decoding those that are asked for."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.decoded_cache import DecodedCache
from cnntune.dataset.packed.pictures import REDUCED, RecordDecoder
from cnntune.spec.sections.dataset import DatasetInfo

_FEWEST_FOR_A_THREAD = 8
"""Fewer pictures are decoded sooner than a thread starts."""


class Decoding(NamedTuple):
    """What a process may use to decode pictures."""

    threads: int = 1
    cache: Path | None = None
    """The folder of the `DecodedCache`. With none, a picture is decoded each time."""
    cache_bytes: float = 0


class PictureRows:
    """The samples of a packed set that keeps its files, followed by its unlabelled pictures."""

    decoding: ClassVar[Decoding] = Decoding()
    """A trainer sets its own, since it reads the same pictures again and again."""

    def __init__(self, folder: Path, info: DatasetInfo, identity: str) -> None:
        self._info = info
        self._identity = identity
        self._records = np.asarray(np.memmap(folder / layout.PICTURES, np.uint8, "r"))
        self._spans = np.asarray(np.load(folder / layout.SPANS, mmap_mode="r"))
        self._decode = RecordDecoder(info)

    def take(self, rows: Array) -> Array:
        """The pictures at these rows, as (n, height, width, bands)."""
        batch = np.empty((len(rows), *self._info.shape), self._info.dtype)
        cache = self._cache
        # `range` turns a row that is counted from the end into its number, and refuses one that is not there.
        numbers = [range(len(self._spans))[row] for row in rows.tolist()]
        missing = [place for place, row in enumerate(numbers) if not (cache and cache.read(row, batch[place].data))]

        def decode(places: list[int]) -> None:
            for place in places:
                start, end = self._spans[numbers[place]]
                batch[place] = self._decode(self._records[start:end].tobytes())
                if cache and not self._is_reduced(start):
                    cache.write(numbers[place], batch[place].data)

        threads = min(self.decoding.threads, len(missing) // _FEWEST_FOR_A_THREAD)
        if threads > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(decode, [missing[first::threads] for first in range(threads)]))
        else:
            decode(missing)
        return batch

    def _is_reduced(self, start: int) -> bool:
        """Such a record holds the pixels already."""
        return bool(self._records[start : start + len(REDUCED)].tobytes() == REDUCED)

    @cached_property
    def _cache(self) -> DecodedCache | None:
        _, folder, most_bytes = self.decoding
        if folder is None:
            return None
        row_bytes = math.prod(self._info.shape) * np.dtype(self._info.dtype).itemsize
        # It only saves time, so training goes on without it where the disk is full or has no locks.
        with suppress(OSError):
            return DecodedCache(folder, f"{self._identity} {self._info.shape}", len(self._spans), row_bytes, most_bytes)
        return None

"""Keeps traced models between trials and attempts, since tracing takes about a second."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

_MOST_TRACES = 32
_MOST_BYTES = 512 << 20
"""Larger bounds spare more tracing, and leave less memory for the running trial."""


class TraceCache:
    """The most recently used traces, bounded in number and in the memory that their variables take."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        traced, _ = self._entries[key]
        return traced

    def add(self, key: Hashable, traced: Any, size_in_bytes: int) -> None:
        self._entries[key] = traced, size_in_bytes
        self._entries.move_to_end(key)
        while len(self._entries) > 1 and self._is_full():
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()

    def _is_full(self) -> bool:
        return len(self._entries) > _MOST_TRACES or sum(size for _, size in self._entries.values()) > _MOST_BYTES

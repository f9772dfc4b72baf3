"""A bounded cache that threads may share."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuact._core.lock import Lock

T = TypeVar("T")


@dataclass(slots=True)
class _Entry(Generic[T]):
    value: T
    last_used: int


class BoundedCache(Generic[T]):
    """A least-recently-used cache of at most `capacity` values.

    If several threads ask for the same missing key, only one of them makes the value.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._clock = itertools.count()
        self._changing = Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        """Returns the cached value, or None.

        It takes no lock, so it never waits while another thread makes a value.
        """
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.last_used = next(self._clock)
        return entry.value

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self.get(key)
        return self._changing.hold(self._make, key, make) if value is None else value

    def _make(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self.get(key)
        if value is None:
            value = make()
            self._entries[key] = _Entry(value, next(self._clock))
            if len(self._entries) > self._capacity:
                oldest, _ = min(self._entries.items(), key=lambda item: item[1].last_used)
                del self._entries[oldest]
        return value

    def discard(self, key: Hashable) -> None:
        self._changing.hold(self._entries.pop, key, None)

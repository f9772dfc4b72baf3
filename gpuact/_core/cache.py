"""A bounded cache that threads may share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class BoundedCache(Generic[T]):
    """Keeps the `capacity` values used last. Each is made once, however many threads ask."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._making = threading.RLock()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable) -> T | None:
        """A hit takes no lock, so it never waits for another thread's slow miss."""
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            return None

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self.get(key)
        if value is not None:
            return value
        with self._making:
            value = self.get(key)
            if value is None:
                value = self._values[key] = make()
                if len(self._values) > self._capacity:
                    self._values.popitem(last=False)
            return value

    def discard(self, key: Hashable) -> None:
        with suppress(KeyError):
            del self._values[key]

    def clear(self) -> None:
        self._values.clear()

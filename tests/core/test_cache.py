import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuact._core.cache import BoundedCache

pytestmark = pytest.mark.no_adapter


def test_the_value_unused_for_longest_goes_first():
    cache = BoundedCache(2)
    for key in "abac":
        cache.get_or_make(key, key.upper)
    assert [cache.get(key) for key in "abc"] == ["A", None, "C"]


def test_racing_threads_make_a_value_once():
    cache, start, made = BoundedCache(2), threading.Barrier(16), []

    def make():
        made.append(sum(range(10**6)))
        return object()

    def ask(_):
        start.wait()
        return cache.get_or_make("key", make)

    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(ask, range(16)))) == len(made) == 1


def test_a_failure_is_not_kept():
    cache = BoundedCache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_make("key", lambda: 1 / 0)
    assert cache.get_or_make("key", lambda: 5) == 5

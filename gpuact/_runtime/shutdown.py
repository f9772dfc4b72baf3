"""Keeps a daemon thread from aborting the process while Python exits.

wgpu runs our callbacks during a submit or a poll, and each callback takes the GIL. Once Python has
begun to finalize, it kills any daemon thread that takes the GIL. If it kills one inside wgpu, Rust
panics and aborts the process.

So just before Python finalizes, we stop other threads from starting such a call, and wait for the
calls in progress to return.
"""

import atexit
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# The wait has a limit, so that a hung driver cannot keep the process from exiting.
_MAX_WAIT_SECONDS = 10

_threads_in_wgpu: set[int] = set()
_exiting_thread: int | None = None


def call_unless_exiting(function: Callable[..., T], *args: Any) -> T:
    """Call a wgpu function that may run callbacks.

    If another thread is about to finalize Python, block until the process ends instead.
    """
    thread = threading.get_ident()
    try:
        # Announce the call before checking. In the other order, the exiting thread could miss it.
        _threads_in_wgpu.add(thread)
        if _exiting_thread is None or _exiting_thread == thread:
            return function(*args)
    finally:
        _threads_in_wgpu.discard(thread)
    while True:
        time.sleep(3600)


def forget_threads() -> None:
    """Call this in a forked child, where the parent's threads do not exist."""
    _threads_in_wgpu.clear()


class _AfterExitHandlers:
    """Stops the other threads when `atexit` drops it, which is after every handler has run.

    An ordinary handler would be too early: a later one may still need a daemon thread to finish its
    work on the device.
    """

    def __del__(self) -> None:
        global _exiting_thread
        # `multiprocessing` also drops the handlers when it starts a child, which is not exiting.
        if threading.main_thread().is_alive():
            return
        _exiting_thread = threading.get_ident()
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while _threads_in_wgpu and time.monotonic() < deadline:
            time.sleep(0.001)


atexit.register(lambda _: None, _AfterExitHandlers())

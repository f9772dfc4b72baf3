"""Keeps a forked child from crashing in Mesa's exit handler, so that it can exit normally.

Mesa's exit handler joins its worker threads, but those threads do not exist in a forked child.
Their handles point into their old stacks, which glibc keeps in a cache for new threads. When the
first join returns, glibc unmaps the cached stacks, and the second join crashes.

To prevent the crash, the child starts one short-lived thread for each thread that it lost. The new
threads reuse the cached stacks, which makes Mesa's handles valid again.
"""

import ctypes
import os
import sys

_threads = 0


def count_threads() -> None:
    """Record how many threads the process has. Call this in the parent, just before a fork."""
    global _threads
    # Keep the maximum. A child that forks again has few threads of its own, but Mesa still holds
    # the handles from the original process.
    if os.path.isdir("/proc/self/task"):
        _threads = max(_threads, len(os.listdir("/proc/self/task")))


def stand_in_for_threads() -> None:
    """Start the replacement threads. Call this in the child, before it starts any other thread."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    for _ in range(_threads - 1):
        # A thread can run any C function that takes and returns a pointer. `dirname` accepts NULL
        # and returns at once.
        libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.dirname, None)

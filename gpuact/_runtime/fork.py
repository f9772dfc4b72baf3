"""Lets a forked child exit normally, with every library's exit handlers.

Mesa's handler joins its worker threads, and a child has none of them. glibc keeps their stacks, and
with them their handles, for new threads, and unmaps them once the first join returns, so the second
join crashes. Threads that start on those stacks and end at once make each handle valid again.
"""

import ctypes
import os
import sys

_threads = 0


def count_threads() -> None:
    """In the parent, just before it forks."""
    global _threads
    # A child that forks again has few threads, but Mesa still holds the first parent's handles.
    if os.path.isdir("/proc/self/task"):
        _threads = max(_threads, len(os.listdir("/proc/self/task")))


def stand_in_for_threads() -> None:
    """In the child, before it starts a thread of its own."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    for _ in range(_threads - 1):
        # A thread's work is any C function from a pointer to a pointer. This one accepts NULL.
        libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.dirname, None)

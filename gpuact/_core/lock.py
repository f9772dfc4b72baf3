"""The one kind of lock that gpuact takes. An interrupt cannot leak it, and a fork cannot hang it.

`with lock:` will not do. From Python 3.13 on, a KeyboardInterrupt can come after the lock is taken
and before the block is protected, or at a loop's end where no handler covers it.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from gpuact._core.errors import DeviceError

P = ParamSpec("P")
T = TypeVar("T")

FORKED = (
    "This process was forked from one that was using gpuact, and neither drivers nor locks "
    "survive a fork. Start processes with multiprocessing.get_context('spawn'), or fork before the "
    "first use."
)
_REENTERED = (
    "gpuact was called from a finalizer or a signal handler, in the middle of another of its "
    "calls. Leave the work for that thread's own code to do."
)

# How many forks lie between this process and the one that imported gpuact.
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


class Lock:
    def __init__(self) -> None:
        self._lock: Any = threading.RLock()
        self._forks_when_taken = _forks

    def hold(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Do `work` under the lock, which this thread may hold already."""
        if self._lock._is_owned() and self._forks_when_taken == _forks:
            return work(*args, **kwargs)
        return self.hold_once(work, *args, **kwargs)

    def hold_once(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """The same, for work that must not start in the middle of other work under this lock."""
        lock = self._lock
        if lock._is_owned():
            # After a fork, a new thread can have the identity of the one that held the lock.
            raise DeviceError(_REENTERED if self._forks_when_taken == _forks else FORKED)
        try:
            if not lock.acquire(False):
                self._wait()
            self._forks_when_taken = _forks
            return work(*args, **kwargs)
        finally:
            # The release is the first call here, so no interrupt can come before it. It fails if
            # an interrupt came before the lock was taken.
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:
                pass

    def _wait(self) -> None:
        while not self._lock.acquire(timeout=1):
            if self._forks_when_taken != _forks:
                # Its holder is a thread of the parent, which does not exist here.
                raise DeviceError(FORKED)


class NoLock(Lock):
    """For where threads need not take turns."""

    def hold(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return work(*args, **kwargs)

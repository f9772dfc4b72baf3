"""The lock that all of gpuact uses. Ctrl-C cannot leave it held, and a fork cannot deadlock it.

It has no `with` form, because `with lock:` is unsafe from Python 3.13 on. A KeyboardInterrupt can
arrive after the lock is taken but before the block's cleanup is set up, or at the end of a loop,
where no exception handler applies. Either way the lock is never released.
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
    "gpuact was called from a finalizer or a signal handler, in the middle of another gpuact "
    "call on the same thread. Move the call out of the finalizer or handler."
)

# The number of forks between the process that imported gpuact and this process.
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
        """Calls `work` with the lock held. This thread may already hold the lock."""
        if self._lock._is_owned() and self._forks_when_taken == _forks:
            return work(*args, **kwargs)
        return self.hold_once(work, *args, **kwargs)

    def hold_once(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `work` with the lock held, but raises if this thread already holds the lock.

        Use it for work that must not start in the middle of other work under the same lock.
        """
        lock = self._lock
        if lock._is_owned():
            # After a fork, a new thread can get the ID of the thread that held the lock.
            raise DeviceError(_REENTERED if self._forks_when_taken == _forks else FORKED)
        try:
            if not lock.acquire(False):
                self._wait()
            self._forks_when_taken = _forks
            return work(*args, **kwargs)
        finally:
            # `release` is the first call in this block, so no interrupt can come before it. It
            # raises RuntimeError if an interrupt came before the lock was taken.
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:
                pass

    def _wait(self) -> None:
        while not self._lock.acquire(timeout=1):
            if self._forks_when_taken != _forks:
                # A thread of the parent process holds the lock, and will never release it here.
                raise DeviceError(FORKED)


class NoLock(Lock):
    """A stand-in for `Lock` whose `hold` takes no lock, for when threads may run concurrently."""

    def hold(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return work(*args, **kwargs)

"""Makes sure that Ctrl-C stops a long loop.

Python discards a KeyboardInterrupt that is raised inside a finalizer or a callback from C. A loop
that frees buffers and waits for the device spends much of its time in such code. So we record each
Ctrl-C, and the loop calls `raise_if_interrupted` to raise it again.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Handler:
    """A SIGINT handler that records the signal, then raises KeyboardInterrupt as usual."""

    has_raised = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_raised = True
        raise KeyboardInterrupt


@contextmanager
def remembering_interrupts() -> Iterator[None]:
    """Records any Ctrl-C during the block, unless the program has its own SIGINT handler."""
    if _handler() is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _Handler())
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def raise_if_interrupted() -> None:
    """Raises KeyboardInterrupt if `remembering_interrupts` has recorded a Ctrl-C."""
    handler = _handler()
    if isinstance(handler, _Handler) and handler.has_raised:
        handler.has_raised = False
        raise KeyboardInterrupt


def _handler() -> object:
    """Returns the current SIGINT handler, or None off the main thread, which gets no signals."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None

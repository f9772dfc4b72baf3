"""Makes sure that Ctrl-C stops a long loop.

Python drops a KeyboardInterrupt that lands in a finalizer or in a callback from C, and a loop that
frees buffers and waits for the device spends much of its time in those.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Handler:
    """Acts as Python's own handler does, and remembers that it did."""

    has_raised = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_raised = True
        raise KeyboardInterrupt


@contextmanager
def remembering_interrupts() -> Iterator[None]:
    """A program's own handler for Ctrl-C is left alone."""
    if _handler() is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _Handler())
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def raise_if_interrupted() -> None:
    """Inside `remembering_interrupts`, raises an interrupt again that Python has dropped."""
    handler = _handler()
    if isinstance(handler, _Handler) and handler.has_raised:
        handler.has_raised = False
        raise KeyboardInterrupt


def _handler() -> object:
    """None in any thread but the main one, which alone is interrupted."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None

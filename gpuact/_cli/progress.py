"""A progress bar on stderr."""

import sys
import time
from collections.abc import Generator, Iterable
from typing import TypeVar

T = TypeVar("T")

_WIDTH = 20


def with_progress_bar(
    items: Iterable[T], total: int, *, in_logs: bool = False
) -> Generator[T, None, None]:
    """Yields `items`, and redraws a bar after each one if stderr is a terminal.

    Otherwise it prints nothing, unless `in_logs` is set: then it prints a line for every 5%.
    """
    start, on_terminal = time.monotonic(), total > 1 and sys.stderr.isatty()
    try:
        for done, item in enumerate(items, 1):
            yield item
            filled = _WIDTH * done // total
            minutes, seconds = divmod(round((time.monotonic() - start) * (total / done - 1)), 60)
            bar = f"[{'#' * filled:<{_WIDTH}}] {done / total:4.0%}, {minutes:3}:{seconds:02} left"
            if on_terminal:
                print(f"\r{bar}", end="", file=sys.stderr, flush=True)
            elif in_logs and filled > _WIDTH * (done - 1) // total:
                print(bar, file=sys.stderr, flush=True)
    finally:
        if on_terminal:
            print(file=sys.stderr)

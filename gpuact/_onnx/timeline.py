"""What `SessionOptions.enable_profiling` records: when each run began, and how long it took."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gpuact._core.errors import FileError, ParameterError
from gpuact._core.files import replacing

T = TypeVar("T")

# Past this many runs, the oldest ones are dropped.
_MAX_EVENTS = 100_000


class Timeline:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        self._origin = time.perf_counter_ns()
        self._events: deque[dict[str, Any]] = deque(maxlen=_MAX_EVENTS)

    def timed(self, run: Callable[..., T], *arguments: Any) -> T:
        start = time.perf_counter_ns()
        results = run(*arguments)
        span = {
            "ts": (start - self._origin) // 1000,
            "dur": (time.perf_counter_ns() - start) // 1000,
        }
        thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append(
            {"cat": "Session", "name": "model_run", "ph": "X", "args": {}} | span | thread
        )
        return results

    def save(self) -> str:
        """Writes the events as a Chrome trace, and returns the file's name."""
        try:
            with replacing(self._path) as file:
                file.write(json.dumps(list(self._events)).encode())
        except (FileError, OSError) as error:
            raise ParameterError(f"{error} The name comes from profile_file_prefix.") from None
        return str(self._path)

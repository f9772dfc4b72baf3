"""Times work with the device's timestamps if they are reliable, and otherwise on the host."""

import time
from collections.abc import Callable

from gpuact._runtime.device import Device
from gpuact._runtime.profiler import DISPATCH, profiling


class Stopwatch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.uses_timestamps = "timestamp-query" in device.wgpu.features

    @property
    def least_seconds(self) -> float:
        """The shortest time that can be measured well.

        It is longer on the host's clock, which also counts the overhead of a submit.
        """
        return 0.002 if self.uses_timestamps else 0.02

    def seconds(self, record: Callable[[], object]) -> float:
        """Time the dispatches that `record` adds to the stream.

        `record` is called a second time if the timestamps turn out to be unusable.
        """
        stream = self._device._stream
        stream.synchronize()
        if self.uses_timestamps:
            with profiling(self._device, each_dispatch=False) as profile:
                record()
            taken = sum(event.seconds for event in profile.events if event.kind == DISPATCH)
            if not profile.untimed:
                # Never return 0, which a coarse clock gives if it did not tick during the work.
                return max(taken, 1e-7)
            self.uses_timestamps = False
        start = time.perf_counter()
        record()
        stream.synchronize()
        return time.perf_counter() - start

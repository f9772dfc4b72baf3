"""All that we need of wgpu-native and that wgpu-py's public API does not give."""

from typing import Any


def seconds_per_tick(device: Any) -> float:
    """WebGPU's timestamps are nanoseconds, but wgpu's are the driver's own ticks."""
    from wgpu.backends.wgpu_native import lib

    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9

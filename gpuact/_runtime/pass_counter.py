"""Finds out when the device has dropped work without a word.

On Metal, wgpu takes a command buffer that the watchdog killed for one that finished, and a readback
then gives whatever a reused buffer held before. So each pass ends by counting itself on the device,
and each readback compares that count with the passes that were submitted.
"""

import weakref
from typing import Any

from gpuact._core.linker import WGSL
from gpuact._runtime.pipelines import PipelineCache
from gpuact._runtime.pool import STORAGE, Pool, Ticket

DROPPED = (
    "The device dropped some of its work, most likely because the system's watchdog stopped a long "
    "kernel. Tensors, sessions and compiled functions that were made or written since the last "
    "readback are lost. Make them again, and work in smaller pieces."
)


class PassCounter:
    def __init__(self, device: Any, pipelines: PipelineCache, pool: Pool) -> None:
        self.pipeline = pipelines.get((WGSL / "kernels" / "count_pass.wgsl").read_text("utf-8"))
        self.block = pool.create(4, STORAGE)
        # WebGPU promises zeros in a new buffer, but not every driver under wgpu gives them.
        device.queue.write_buffer(self.block.buffer, 0, bytes(4))
        entry = {"binding": 0, "resource": {"buffer": self.block.buffer, "offset": 0, "size": 4}}
        self.bind_group = device.create_bind_group(layout=self.pipeline.layout, entries=[entry])
        self.submitted = 0
        # The submits that no readback has vouched for yet, and that some buffer still depends on.
        self.unchecked: weakref.WeakSet[Ticket] = weakref.WeakSet()

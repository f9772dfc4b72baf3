"""Detects work that the device dropped without reporting an error.

On Metal, wgpu treats a command buffer that the watchdog killed as finished. A readback then returns
whatever the reused buffer held before. To catch this, each compute pass ends by incrementing a
counter on the device, and each readback compares the counter with the number of passes submitted.
"""

import weakref
from typing import Any

from gpuact._core.linker import WGSL
from gpuact._runtime.pipelines import PipelineCache
from gpuact._runtime.pool import STORAGE, Pool, Ticket

DROPPED = (
    "The device dropped some of its work, most likely because the system's watchdog stopped a long "
    "kernel. Tensors, sessions and compiled functions that were created or modified since the last "
    "readback are lost. Create them again, and use smaller inputs so that each kernel ends sooner."
)


class PassCounter:
    def __init__(self, device: Any, pipelines: PipelineCache, pool: Pool) -> None:
        self.pipeline = pipelines.get((WGSL / "kernels" / "count_pass.wgsl").read_text("utf-8"))
        self.block = pool.create(4, STORAGE)
        # WebGPU guarantees that a new buffer holds zeros, but some of wgpu's drivers do not comply.
        device.queue.write_buffer(self.block.buffer, 0, bytes(4))
        entry = {"binding": 0, "resource": {"buffer": self.block.buffer, "offset": 0, "size": 4}}
        self.bind_group = device.create_bind_group(layout=self.pipeline.layout, entries=[entry])
        # The number of passes submitted so far, which the counter on the device must reach.
        self.submitted = 0
        # The submits that no readback has confirmed yet. The set is weak, so a submit leaves it
        # once no buffer depends on that submit.
        self.unchecked: weakref.WeakSet[Ticket] = weakref.WeakSet()

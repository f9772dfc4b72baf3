"""Runs kernels with wgpu-py alone, as the baseline for gpuact's overhead.

As a script, this module opens the named adapter and runs one relu.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import wgpu
from numpy.typing import NDArray


class BareKernel:
    """A kernel of bare.wgsl, with its pipeline and bind groups made once.

    It has two buffers, which swap the roles of input and output at each dispatch.
    """

    def __init__(self, device: Any, entry: str, data: NDArray[Any], workgroups: int) -> None:
        self._device, self._workgroups = device, workgroups
        module = device.create_shader_module(code=Path(__file__).with_suffix(".wgsl").read_text())
        stage = {"module": module, "entry_point": entry}
        self._pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        self._buffers = [device.create_buffer_with_data(data=data, usage=usage) for _ in range(2)]
        self._bind_groups = [
            device.create_bind_group(
                layout=self._pipeline.get_bind_group_layout(0),
                entries=[{"binding": n, "resource": {"buffer": b}} for n, b in enumerate(buffers)],
            )
            for buffers in (self._buffers, self._buffers[::-1])
        ]

    def run(self, dispatches: int = 1) -> None:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for step in range(dispatches):
            compute.set_pipeline(self._pipeline)
            compute.set_bind_group(0, self._bind_groups[step % 2])
            compute.dispatch_workgroups(self._workgroups)
        compute.end()
        self._device.queue.submit([encoder.finish()])
        self._device.queue.on_submitted_work_done_sync()

    def result(self) -> NDArray[np.float32]:
        return np.frombuffer(self._device.queue.read_buffer(self._buffers[1]), np.float32)


if __name__ == "__main__":
    adapter = next(a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["device"] == sys.argv[1])
    kernel = BareKernel(adapter.request_device_sync(), "relu", np.ones(1024, np.float32), 1)
    kernel.run()
    kernel.result()

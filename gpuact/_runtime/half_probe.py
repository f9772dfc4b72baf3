"""Tries the driver's own float16 conversions, which WGSL does not require to be exact."""

from functools import partial
from typing import Any

import numpy as np
import wgpu

from gpuact._core.errors import ShaderError
from gpuact._core.launch import Capabilities
from gpuact._core.linker import link
from gpuact._runtime.pool import DOWNLOAD, STORAGE, Block
from gpuact._runtime.stream import Stream

_HALVES, _INVOCATIONS = 2**16, 256
_BYTES = 4 * _HALVES
# A number that passes gives its own bits, so work that the device dropped cannot pass.
_KERNEL = """@group(0) @binding(0) var<storage, read_write> verdicts: array<u32>;

@compute @workgroup_size({invocations})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
    let zero = arrayLength(&verdicts) >> 20u;
    verdicts[id.x] = select(~id.x, id.x, {test}(id.x, zero));
}}"""


def with_native_halves(stream: Stream) -> Capabilities:
    """The stream's capabilities, with the conversions that have proved exact."""
    # A software adapter stores float16 twice as fast in integer arithmetic.
    wants_stores = "shader-f16" in stream.wgpu.features and stream.capabilities.family == "gpu"
    return stream.capabilities._replace(
        native_half_loads=_holds_for_every_half(stream, "loads_half_exactly"),
        native_half_stores=wants_stores
        and _holds_for_every_half(stream, "stores_half_exactly", "enable f16;\n"),
    )


def _holds_for_every_half(stream: Stream, test: str, directives: str = "") -> bool:
    kernel = directives + _KERNEL.format(invocations=_INVOCATIONS, test=test)
    try:
        pipeline = stream.pipelines.get(link(kernel))
    except ShaderError:
        return False
    staging = stream.holding(partial(_submit, stream, pipeline))
    return stream.queue.use_mapped(staging, _BYTES, _all_passed)


def _all_passed(verdicts: Any) -> bool:
    return np.array_equal(np.frombuffer(verdicts, np.uint32), np.arange(_HALVES))


def _submit(stream: Stream, pipeline: Any) -> Block:
    """In a submit of its own, which leaves the stream's pending work, and any batch, as it is."""
    device = stream.wgpu
    verdicts, staging = (stream.pool.create(_BYTES, usage) for usage in (STORAGE, DOWNLOAD))
    entry = {"binding": 0, "resource": {"buffer": verdicts.buffer, "offset": 0, "size": _BYTES}}
    try:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline.wgpu)
        compute.set_bind_group(0, device.create_bind_group(layout=pipeline.layout, entries=[entry]))
        compute.dispatch_workgroups(_HALVES // _INVOCATIONS)
        compute.end()
        encoder.copy_buffer_to_buffer(verdicts.buffer, 0, staging.buffer, 0, _BYTES)
        device.queue.submit([encoder.finish()])
    except wgpu.GPUError as error:
        stream.health.examine(error)
        raise
    return staging

"""Tests whether the driver's float16 conversions are exact, which WGSL does not guarantee."""

from functools import partial
from typing import Any

import numpy as np
import wgpu

from gpuact._core.errors import ShaderError
from gpuact._core.launch import Capabilities
from gpuact._core.linker import link
from gpuact._runtime.pool import DOWNLOAD, STORAGE, Block
from gpuact._runtime.shutdown import call_unless_exiting
from gpuact._runtime.stream import Stream

_HALVES, _INVOCATIONS = 2**16, 256
_BYTES = 4 * _INVOCATIONS
# Each invocation counts the values that pass, not those that fail. That way, the probe also fails
# if the device drops the work. `zero` is a 0 whose value the compiler cannot know, which the tests
# use as an optimisation barrier.
_KERNEL = """@group(0) @binding(0) var<storage, read_write> passed: array<u32>;

@compute @workgroup_size({invocations})
fn main(@builtin(local_invocation_index) invocation: u32) {{
    let zero = arrayLength(&passed) >> 20u;
    var count = 0u;
    for (var bits = invocation; bits < {halves}u; bits += {invocations}u) {{
        count += u32({test}(bits, zero));
    }}
    passed[invocation] = count;
}}"""


def with_native_halves(stream: Stream) -> Capabilities:
    """Return the stream's capabilities, with each float16 conversion enabled if it is exact."""
    # On a software adapter, converting to float16 with integer arithmetic is twice as fast as the
    # native conversion, so only the `gpu` kernel family tries native stores.
    wants_stores = "shader-f16" in stream.wgpu.features and stream.capabilities.family == "gpu"
    return stream.capabilities._replace(
        native_half_loads=_holds_for_every_half(stream, "loads_half_exactly"),
        native_half_stores=wants_stores
        and _holds_for_every_half(stream, "stores_half_exactly", "enable f16;\n"),
    )


def _holds_for_every_half(stream: Stream, test: str, directives: str = "") -> bool:
    """Whether the WGSL function `test` returns true for all 65,536 float16 bit patterns."""
    kernel = directives + _KERNEL.format(halves=_HALVES, invocations=_INVOCATIONS, test=test)
    try:
        pipeline = stream.pipelines.get(link(kernel))
    except ShaderError:
        return False
    staging = stream.holding(partial(_submit, stream, pipeline))
    return stream.queue.use_mapped(staging, _BYTES, _all_passed)


def _all_passed(counts: Any) -> bool:
    return bool((np.frombuffer(counts, np.uint32) == _HALVES // _INVOCATIONS).all())


def _submit(stream: Stream, pipeline: Any) -> Block:
    """Run the probe, and return the staging buffer that receives its counts.

    The probe has its own submit, so it neither flushes pending work nor splits a batch.
    """
    device = stream.wgpu
    counts, staging = (stream.pool.create(_BYTES, usage) for usage in (STORAGE, DOWNLOAD))
    entry = {"binding": 0, "resource": {"buffer": counts.buffer, "offset": 0, "size": _BYTES}}
    try:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline.wgpu)
        compute.set_bind_group(0, device.create_bind_group(layout=pipeline.layout, entries=[entry]))
        compute.dispatch_workgroups(1)
        compute.end()
        encoder.copy_buffer_to_buffer(counts.buffer, 0, staging.buffer, 0, _BYTES)
        call_unless_exiting(device.queue.submit, [encoder.finish()])
    except wgpu.GPUError as error:
        stream.health.examine(error)
        raise
    return staging

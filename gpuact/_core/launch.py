"""The planner's interface to the runtime: a device's capabilities in, kernel launches out."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from gpuact._core.numbers import Variable
from gpuact._core.sources import Sources

Family: TypeAlias = Literal["gpu", "software"]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


class Capabilities(NamedTuple):
    """What the planner must know about a device. The defaults are WebGPU's default limits."""

    bindings: int = 8
    binding_bytes: int = 2**27
    buffer_bytes: int = 2**28
    # Which family of kernels to prefer. A GPU is fastest with tiles in workgroup memory. A software
    # adapter is fastest with long invocations and no barriers.
    family: Family = "gpu"
    # Whether the host and the device share memory, so that kernels can use mappable buffers.
    mappable: bool = False
    # Whether the GPU is discrete, and so has more registers per invocation than an integrated one.
    is_discrete: bool = False
    # Whether kernels can use WGSL's subgroup functions.
    subgroups: bool = False
    # Whether the driver's own conversions from and to float16 are known to be exact. Stores also
    # need `shader-f16`. Both are False until `Device._capabilities_for_float16` has tested them.
    native_half_loads: bool = False
    native_half_stores: bool = False


class Binding(NamedTuple):
    """The range of a buffer that a kernel binds. `slot` is the buffer's number in the plan.

    The range starts at byte `offset`, and runs for as many bytes as a binding can hold.
    """

    slot: int
    offset: int


class Launch(NamedTuple):
    """One dispatch of the WGSL in `source`.

    Scalars, shapes and strides are in the uniform bytes `params` and not in the WGSL, so one
    compiled shader serves many sizes.
    """

    label: str
    source: str
    bindings: tuple[Binding, ...]
    params: bytes
    workgroups: int
    # Its estimated arithmetic operations. The runtime keeps each submit under `MAX_SUBMIT_COST`.
    cost: int
    # The scalars that each run fills in, as (position in `params`, variable).
    variables: tuple[tuple[int, Variable], ...]
    # The buffer offsets that each run fills in, as (position in `params`, the buffer's slot).
    starts: tuple[tuple[int, int], ...]
    # The workspaces that it binds, as (slot, bytes needed). A workspace is a buffer that passes
    # data between the launches of one kernel.
    workspaces: tuple[tuple[int, int], ...] = ()
    # The nodes of the user's model that it computes, for the profiler.
    sources: Sources = ()


def workspace_sizes(launches: Iterable[Launch]) -> list[int]:
    """The size of each workspace, in slot order: the most bytes that any launch needs there."""
    largest = dict(sorted(pair for launch in launches for pair in launch.workspaces))
    return list(largest.values())

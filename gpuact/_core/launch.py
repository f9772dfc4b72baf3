"""What the planner hands to the runtime, and what it must know of the device."""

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
    """The defaults are WebGPU's default limits, on a GPU."""

    bindings: int = 8
    binding_bytes: int = 2**27
    buffer_bytes: int = 2**28
    # Which kernels are the default. A GPU wants workgroup tiles; a software adapter wants no
    # barriers and long invocations.
    family: Family = "gpu"
    # Whether kernels can use buffers that the host maps, with no bus between them and the memory.
    mappable: bool = False
    # A card of its own has more registers for each invocation than an integrated GPU has.
    is_discrete: bool = False
    # Whether kernels can use WGSL's subgroup functions.
    subgroups: bool = False
    # Whether the driver's own conversions from and to float16 are known to be exact. The second
    # needs `shader-f16`. Both are False until `Device._capabilities_for_float16` has tried them.
    native_half_loads: bool = False
    native_half_stores: bool = False


class Binding(NamedTuple):
    """One of a plan's buffers, from `offset` for as many bytes as a binding can hold."""

    slot: int
    offset: int


class Launch(NamedTuple):
    """One dispatch. Scalars, shapes and strides are in `params`, so `source` is only structure."""

    label: str
    source: str
    bindings: tuple[Binding, ...]
    params: bytes
    workgroups: int
    cost: int
    # The bytes of `params` that a run may replace. Each pair is a position in `params` and either
    # a number of the run, or the slot of a buffer whose elements the run may start further on.
    variables: tuple[tuple[int, Variable], ...]
    starts: tuple[tuple[int, int], ...]
    # For each workspace that it binds: the slot, and the bytes that it needs there.
    workspaces: tuple[tuple[int, int], ...] = ()
    # The nodes of the user's model that it computes, for the profiler.
    sources: Sources = ()


def workspace_sizes(launches: Iterable[Launch]) -> list[int]:
    """In the order of their slots. All the groups of a plan use the same ones, in turn."""
    largest = dict(sorted(pair for launch in launches for pair in launch.workspaces))
    return list(largest.values())

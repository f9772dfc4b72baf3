"""What the planner hands to the runtime, and what it must know of the device."""

from typing import NamedTuple


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


class Capabilities(NamedTuple):
    """The defaults are WebGPU's default limits, on a GPU."""

    bindings: int = 8
    binding_bytes: int = 2**27
    buffer_bytes: int = 2**28
    # A GPU wants workgroup tiles; a software adapter wants no barriers and long invocations.
    cooperative: bool = True
    # Whether kernels can use buffers that the host maps, with no bus between them and the memory.
    mappable: bool = False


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

"""The planner: runs the passes that turn a graph into kernel launches. It needs no adapter."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from gpuact._core.dtypes import stored_bytes
from gpuact._core.errors import LimitError
from gpuact._core.launch import Capabilities, Launch
from gpuact._core.sources import Sources
from gpuact._graph.decode import decode_on_load
from gpuact._graph.fuse import fuse
from gpuact._graph.group import Group
from gpuact._graph.legalize import legalize
from gpuact._graph.memory import Memory, assign_memory
from gpuact._graph.provenance import keep_absorbed_sources
from gpuact._graph.simplify import simplify
from gpuact._graph.split import split
from gpuact._graph.writes import make_writes_safe
from gpuact._ops.node import Node, Value

if TYPE_CHECKING:
    from gpuact._kernels.variant import Variant

# Picks one of the variants (the possible kernels) for a group of fused ops. The first variant
# offered is the default.
Choose: TypeAlias = Callable[[Group, Sequence["Variant"]], "Variant"]


def choose_default(group: Group, offered: Sequence["Variant"]) -> "Variant":
    return offered[0]


class Plan(NamedTuple):
    """How to compute a graph: its kernels in running order, and the buffer of each value."""

    inputs: tuple[Node, ...]
    outputs: tuple[Value, ...]
    # For each input that the plan overwrites, the node that gives its new contents.
    updates: tuple[Node, ...]
    memory: Memory
    groups: tuple[Group, ...]
    # For each group, the launches that compute it.
    launches: tuple[list[Launch], ...]
    capabilities: Capabilities


def make_plan(
    inputs: Sequence[Node],
    outputs: Sequence[Value],
    capabilities: Capabilities,
    updates: Sequence[Node] = (),
    choose: Choose = choose_default,
) -> Plan:
    """Returns a plan that computes `outputs` from `inputs`.

    For each input that is changed in place, `updates` has the last of the writes into it.
    """
    count = len(outputs)
    given = [*outputs, *(node.value for node in updates)]
    wanted = simplify(decode_on_load(legalize(given)))
    keep_absorbed_sources(given, wanted)
    wanted = make_writes_safe(wanted, [x.node for x in wanted[count:]])
    groups = split(fuse(wanted), wanted, capabilities)
    for group in groups:
        for node in group.stored:
            _check_fits_a_buffer(node, capabilities)
    memory = assign_memory(inputs, groups, wanted)
    launches = lower_groups(groups, memory, capabilities, choose)
    updated = tuple(x.node for x in wanted[count:])
    return Plan(
        tuple(inputs), tuple(wanted[:count]), updated, memory, tuple(groups), launches, capabilities
    )


def lower_groups(
    groups: Sequence[Group], memory: Memory, capabilities: Capabilities, choose: Choose
) -> tuple[list[Launch], ...]:
    """Writes each group's WGSL, and returns its launches."""
    # Imported here, as the kernels and Jinja would take a fifth of the time of `import gpuact`.
    from gpuact._kernels.families import lower, variants

    return tuple(
        _with_sources(
            lower(group, choose(group, variants(group, capabilities)), memory, capabilities),
            group.sources,
        )
        for group in groups
    )


def _with_sources(launches: list[Launch], sources: Sources) -> list[Launch]:
    if not sources:
        return launches
    # A recurrent layer repeats a few launches for each of its steps. The repeats share one object.
    named = {launch: launch._replace(sources=sources) for launch in set(launches)}
    return [named[launch] for launch in launches]


def _check_fits_a_buffer(node: Node, capabilities: Capabilities) -> None:
    size = stored_bytes(node.dtype, node.size)
    if size > capabilities.buffer_bytes:
        raise LimitError(
            f"{node.op.label}: a {node.dtype} result of shape {node.shape} takes {size:,} bytes, "
            f"and the device's largest buffer is {capabilities.buffer_bytes:,}. "
            "Work on it in pieces."
        )

"""Runs the passes in turn: legalize, simplify, fuse, split, order writes, assign memory, lower."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from gpuact._core.dtypes import stored_bytes
from gpuact._core.errors import LimitError
from gpuact._core.launch import Capabilities, Launch
from gpuact._graph.fuse import fuse
from gpuact._graph.group import Group
from gpuact._graph.legalize import legalize
from gpuact._graph.memory import Memory, assign_memory
from gpuact._graph.simplify import simplify
from gpuact._graph.split import split
from gpuact._graph.writes import defer_early_writes
from gpuact._kernels.families import lower, variants
from gpuact._kernels.variant import Variant
from gpuact._ops.node import Node, Value

# Picks one of a group's variants, of which the first is the default.
Choose: TypeAlias = Callable[[Group, Sequence[Variant]], Variant]


def choose_default(group: Group, offered: Sequence[Variant]) -> Variant:
    return offered[0]


class Plan(NamedTuple):
    inputs: tuple[Node, ...]
    outputs: tuple[Value, ...]
    memory: Memory
    groups: tuple[Group, ...]
    # For each group, the launches that compute it.
    launches: tuple[list[Launch], ...]


def make_plan(
    inputs: Sequence[Node],
    outputs: Sequence[Value],
    capabilities: Capabilities,
    choose: Choose = choose_default,
) -> Plan:
    """How to compute `outputs`. For each of `inputs`, one of them may be a store into it."""
    outputs = simplify(legalize(outputs))
    groups = split(fuse(outputs), outputs, capabilities)
    groups, outputs = defer_early_writes(groups, outputs, capabilities)
    for group in groups:
        for node in group.stored:
            _check_fits_a_buffer(node, capabilities)
    memory = assign_memory(inputs, groups, outputs)
    launches = tuple(
        lower(group, choose(group, variants(group, capabilities)), memory, capabilities)
        for group in groups
    )
    return Plan(tuple(inputs), tuple(outputs), memory, tuple(groups), launches)


def _check_fits_a_buffer(node: Node, capabilities: Capabilities) -> None:
    size = stored_bytes(node.dtype, node.size)
    if size > capabilities.buffer_bytes:
        raise LimitError(
            f"{node.op.label}: a {node.dtype} result of shape {node.shape} takes {size:,} bytes, "
            f"and the device's largest buffer is {capabilities.buffer_bytes:,}. "
            "Work on it in pieces."
        )

"""Runs the passes in turn: simplify, fuse, split, assign memory, lower."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuact._core.dtypes import stored_bytes
from gpuact._core.errors import LimitError
from gpuact._core.launch import Capabilities, Launch
from gpuact._graph.fuse import fuse
from gpuact._graph.memory import Memory, assign_memory
from gpuact._graph.simplify import simplify
from gpuact._graph.split import split
from gpuact._kernels.group import Group
from gpuact._kernels.lower import lower
from gpuact._ops.movement import Store
from gpuact._ops.node import Node, Value, copy


class Plan(NamedTuple):
    inputs: tuple[Node, ...]
    outputs: tuple[Value, ...]
    memory: Memory
    groups: tuple[Group, ...]
    # For each group, the launches that compute it.
    launches: tuple[list[Launch], ...]


def make_plan(inputs: Sequence[Node], outputs: Sequence[Value], capabilities: Capabilities) -> Plan:
    """How to compute `outputs`. Only the last output may be a store into one of `inputs`."""
    outputs = simplify(outputs)
    groups = split(fuse(outputs), outputs, capabilities)
    if groups and _overwrites_unread_input(groups[-1]):
        groups[-1:] = _through_a_temporary(groups[-1], capabilities)
        outputs[-1] = Value(groups[-1].stored[0], outputs[-1].view)
    for group in groups:
        for node in group.stored:
            _check_fits_a_buffer(node, capabilities)
    memory = assign_memory(inputs, groups, outputs)
    launches = tuple(lower(group, memory.slots, capabilities) for group in groups)
    return Plan(tuple(inputs), tuple(outputs), memory, tuple(groups), launches)


def _overwrites_unread_input(group: Group) -> bool:
    last = group.members[-1]
    return isinstance(last.op, Store) and not group.is_read_in_step(last.inputs[0].node, last)


def _through_a_temporary(group: Group, capabilities: Capabilities) -> list[Group]:
    """The same work, with all of its reading done before its store begins."""
    *work, last = group.members
    target, value = last.inputs
    held = copy(value)
    write = Node(last.op, (target, held), last.shape, last.dtype)
    return split([[*work, held.node], [write]], [write.value], capabilities)


def _check_fits_a_buffer(node: Node, capabilities: Capabilities) -> None:
    size = stored_bytes(node.dtype, node.size)
    if size > capabilities.buffer_bytes:
        raise LimitError(
            f"{node.op.label}: a {node.dtype} result of shape {node.shape} takes {size:,} bytes, "
            f"and the device's largest buffer is {capabilities.buffer_bytes:,}. "
            "Work on it in pieces."
        )

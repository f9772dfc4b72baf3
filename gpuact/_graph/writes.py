"""Keeps a write into an input from coming before a read of what it overwrites."""

from collections.abc import Sequence

from gpuact._core.launch import Capabilities
from gpuact._graph.group import Group
from gpuact._graph.split import split
from gpuact._ops.movement import Store
from gpuact._ops.node import Input, Node, Value, copy


def defer_early_writes(
    groups: Sequence[Group], outputs: Sequence[Value], capabilities: Capabilities
) -> tuple[list[Group], list[Value]]:
    """A write that would come too soon goes to a temporary, which is copied over at the end."""
    last_read = {node: index for index, group in enumerate(groups) for node in group.reads()}
    ordered: list[Group] = []
    deferred: dict[Node, Node] = {}
    for index, group in enumerate(groups):
        targets = {node: node.inputs[0].node for node in group.stored if _writes_an_input(node)}
        if all(
            last_read[target] == index and group.is_read_in_step(target, write)
            for write, target in targets.items()
        ):
            ordered.append(group)
            continue
        held = {write: copy(write.inputs[1]).node for write in targets}
        members = [held.get(node, node) for node in group.members]
        ordered += split([members], [held.get(n, n).value for n in group.stored], capabilities)
        for write, temporary in held.items():
            inputs = (write.inputs[0], temporary.value)
            deferred[write] = Node(write.op, inputs, write.shape, write.dtype)
    writes = list(deferred.values())
    ordered += split([writes], [write.value for write in writes], capabilities)
    return ordered, [Value(deferred.get(node, node), view) for node, view in outputs]


def _writes_an_input(node: Node) -> bool:
    return isinstance(node.op, Store) and isinstance(node.inputs[0].node.op, Input)

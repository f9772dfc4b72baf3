"""Merges common subexpressions, and drops copies that strides can stand in for."""

from collections.abc import Hashable, Sequence

from gpuact._graph.order import nodes_behind
from gpuact._ops.node import Copy, Kind, Node, Value, copy


def simplify(outputs: Sequence[Value]) -> list[Value]:
    """Outputs that had buffers of their own still have: callers may write to one."""
    replaced: dict[Node, Node] = {}
    known: dict[Hashable, Node] = {}
    for node in nodes_behind(outputs):
        inputs = tuple(
            _skip_copy(Value(replaced[x.node], x.view), node.op.needs_buffer(position))
            for position, x in enumerate(node.inputs)
        )
        kept = node if inputs == node.inputs else Node(node.op, inputs, node.shape, node.dtype)
        replaced[node] = known.setdefault((node.op, inputs, node.shape, node.dtype), kept)
    taken: set[Node] = set()
    for node in dict.fromkeys(x.node for x in outputs):
        if replaced[node] in taken:
            replaced[node] = copy(replaced[node].value).node
        taken.add(replaced[node])
    results = [Value(replaced[x.node], x.view) for x in outputs]
    return [copy(x) if x.node.op.kind is Kind.GENERATED else x for x in results]


def _skip_copy(x: Value, needs_buffer: bool) -> Value:
    if not isinstance(x.node.op, Copy):
        return x
    source = x.node.inputs[0]
    if source.dtype != x.dtype or (needs_buffer and source.node.op.kind is Kind.GENERATED):
        return x
    view = x.view.through(source.view)
    return Value(source.node, view) if view and view.shape == x.shape else x

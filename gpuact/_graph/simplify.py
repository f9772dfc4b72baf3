"""Merges common subexpressions, and drops the copies that nothing needs."""

from collections import Counter
from collections.abc import Hashable, Sequence

from gpuact._graph.order import nodes_behind
from gpuact._ops.movement import Store
from gpuact._ops.node import Copy, Empty, Kind, Node, Value, copy


def simplify(outputs: Sequence[Value]) -> list[Value]:
    """Outputs that had buffers of their own still have: callers may write to one."""
    replaced: dict[Node, Node] = {}
    known: dict[Hashable, Node] = {}
    order = nodes_behind(outputs)
    readers = Counter(x.node for x in (*outputs, *(x for node in order for x in node.inputs)))
    for node in order:
        if _copies_an_assembly(node) and readers[node.inputs[1].node] == 1:
            replaced[node] = replaced[node.inputs[1].node]
            continue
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


def _copies_an_assembly(node: Node) -> bool:
    """Whether it only fills a new buffer from one that stores have just filled."""
    if not isinstance(node.op, Store) or not isinstance(node.inputs[0].node.op, Empty):
        return False
    source, view = node.inputs[1]
    is_whole = view.size == source.size == node.size
    in_order = view.is_contiguous and node.op.view.is_contiguous
    return isinstance(source.op, Store) and source.dtype == node.dtype and is_whole and in_order


def _skip_copy(x: Value, needs_buffer: bool) -> Value:
    if not isinstance(x.node.op, Copy):
        return x
    source = x.node.inputs[0]
    if source.dtype != x.dtype or (needs_buffer and source.node.op.kind is Kind.GENERATED):
        return x
    view = x.view.through(source.view)
    return Value(source.node, view) if view and view.shape == x.shape else x

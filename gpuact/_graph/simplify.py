"""Merges common subexpressions, and drops the copies that nothing needs."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from gpuact._core.sources import Source
from gpuact._graph.rewrite import rebuild, with_inputs
from gpuact._ops.node import Copy, Kind, Node, Relayout, Value, copy


def simplify(outputs: Sequence[Value]) -> list[Value]:
    """Returns the simplified outputs.

    Two outputs never come to share a buffer, because the caller may write to one of them. If two
    turn out to be equal, the earlier one becomes a copy of the later one.
    """
    known: dict[Hashable, Node] = {}
    # For each node that stands for several equal ones: the sources of all of those.
    shared_sources: defaultdict[Node, list[Source]] = defaultdict(list)

    def remake(node: Node, inputs: tuple[Value, ...]) -> Node:
        inputs = tuple([_skip_copy(x, node, position) for position, x in enumerate(inputs)])
        remade = with_inputs(node, inputs)
        first = known.setdefault((node.op, inputs, node.shape, node.dtype), remade)
        if first is not remade and node.sources:
            shared_sources[first] += node.sources
        return first

    merged = rebuild(outputs, remake)
    for node, sources in shared_sources.items():
        node.sources = tuple(dict.fromkeys([*node.sources, *sources]))
    own: dict[Node, Node] = {}
    taken: set[Node] = set()
    for old, new in zip(outputs[::-1], merged[::-1]):
        if old.node not in own:
            own[old.node] = copy(new.node.value).node if new.node in taken else new.node
            taken.add(new.node)
    results = [Value(own[x.node], x.view) for x in outputs]
    return [copy(x) if x.node.op.kind is Kind.GENERATED else x for x in results]


def _skip_copy(x: Value, reader: Node, position: int) -> Value:
    """If `x` is a copy that `reader` does not need, returns the same view of what was copied."""
    if not isinstance(x.node.op, Copy) or reader.op.needs_row_major(position):
        return x
    source = x.node.inputs[0]
    if source.dtype != x.dtype or isinstance(x.node.op, Relayout):
        return x
    if source.node.op.kind is Kind.GENERATED and reader.op.needs_buffer(position):
        return x
    view = x.view.through(source.view)
    return Value(source.node, view) if view and view.shape == x.shape else x

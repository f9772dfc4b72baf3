"""Graph rewriting: walks a graph from its inputs, and builds a copy with some nodes replaced."""

from collections import ChainMap
from collections.abc import Callable, Sequence

from gpuact._graph.order import nodes_behind
from gpuact._graph.provenance import attribute
from gpuact._ops.node import Node, Value, as_node


def with_inputs(node: Node, inputs: tuple[Value, ...]) -> Node:
    return node if inputs == node.inputs else Node(node.op, inputs, node.shape, node.dtype)


def rebuild(
    outputs: Sequence[Value], remake: Callable[[Node, tuple[Value, ...]], Node]
) -> list[Value]:
    """Replaces each node by `remake(node, inputs)`, where `inputs` are already rebuilt."""
    replaced: dict[Node, Node] = {}

    def current(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([Value(replaced[x.node], x.view) if x.node in replaced else x for x in values])

    for node in nodes_behind(outputs):
        remade = remake(node, current(node.inputs) if replaced else node.inputs)
        if remade is not node:
            replaced[node] = remade
            if node.sources:
                attribute([remade], node.sources)
    return list(current(outputs))


def rewrite(outputs: Sequence[Value], rule: Callable[[Node], Value | None]) -> list[Value]:
    """Replaces each node by `rule(node)`, unless that is None.

    The replacement must have the node's elements in the same order, but may have another shape.
    """

    def remake(node: Node, inputs: tuple[Value, ...]) -> Node:
        node = with_inputs(node, inputs)
        replacement = rule(node)
        return node if replacement is None else as_node(replacement)

    return rebuild(outputs, remake)


def substitute(values: Sequence[Value], replacements: dict[Node, Node]) -> list[Value]:
    """Rebuilds `values` so that they read `replacements[node]` wherever they read `node`."""
    made = ChainMap({}, replacements)
    for node in nodes_behind(values, known=replacements):
        made[node] = with_inputs(node, tuple(Value(made[x.node], x.view) for x in node.inputs))
    return [Value(made[x.node], x.view) for x in values]

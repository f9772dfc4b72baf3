"""Reverse-mode differentiation: from a graph to the graph of its gradients."""

from collections.abc import Mapping, Sequence

from gpuact._core.dtypes import is_float, promote
from gpuact._core.view import View
from gpuact._graph.order import nodes_behind, postorder
from gpuact._ops.movement import overwrite
from gpuact._ops.node import Kind, Node, Value, full, reshape
from gpuact._ops.pointwise import add, cast
from gpuact._ops.reduce import accumulate


def gradients(
    outputs: Sequence[Value], seeds: Sequence[Value], sources: Sequence[Node]
) -> list[Value]:
    """The gradient at each of `sources`, given `seeds`, the gradients of `outputs`."""
    varying = set(sources)
    order = postorder(
        (x.node for x in outputs),
        lambda node: () if node in varying else (x.node for x in node.inputs),
    )
    stops = set(sources)
    for node in order:
        if is_float(node.dtype) and any(x.node in varying for x in node.inputs):
            varying.add(node)
    sums: dict[Node, Value] = {}

    def collect(x: Value, grad: Value | None) -> None:
        if grad is not None and x.size:
            # What was computed in float32 gets a float32 gradient, as it may need the range.
            part = _onto_node(x, cast(grad, promote(grad.dtype, x.dtype)))
            sums[x.node] = add(sums[x.node], part) if x.node in sums else part

    for output, seed in zip(outputs, seeds):
        if output.node in varying:
            collect(output, seed)
    for node in reversed(order):
        if node in sums and node not in stops:
            grad = sums.pop(node)
            for position, x in enumerate(node.inputs):
                if x.node in varying:
                    collect(x, node.op.gradient(node, grad, position))
    return [cast(sums.get(n) or full(n.shape, 0, n.dtype), n.dtype) for n in sources]


def _onto_node(x: Value, grad: Value) -> Value:
    """From the gradient of a view to that of the whole node."""
    node, view = x
    repeated = [axis for axis, size in enumerate(view.shape) if size > 1 and not view.strides[axis]]
    if repeated:
        grad = accumulate("sum", grad, repeated, keepdims=True)
        view = View(grad.shape, view.strides, view.offset)
    if view.covers(node.size):
        return reshape(grad.permute(view.memory_order()), node.shape)
    return overwrite(full(node.shape, 0, grad.dtype), view, grad)


def residuals(forward: Sequence[Value], backward: Sequence[Value]) -> list[Node]:
    """The nodes of the forward pass that the backward pass reads, and which must be saved."""
    known = {node for node in nodes_behind(forward) if node.op.kind is not Kind.GENERATED}
    reached = postorder(
        (x.node for x in backward), lambda n: () if n in known else (x.node for x in n.inputs)
    )
    return [node for node in reached if node in known]


def substitute(values: Sequence[Value], replacements: Mapping[Node, Node]) -> list[Value]:
    """`values`, computed from the replacements instead of the nodes that they stand for."""
    made = dict(replacements)
    for node in postorder(
        (x.node for x in values), lambda n: () if n in made else (x.node for x in n.inputs)
    ):
        if node not in made:
            inputs = [Value(made[x.node], x.view) for x in node.inputs]
            made[node] = Node(node.op, inputs, node.shape, node.dtype) if inputs else node
    return [Value(made[x.node], x.view) for x in values]

"""Reverse-mode differentiation: from a graph to the graph of its gradients."""

import functools
import itertools
from collections.abc import Mapping, Sequence

from gpuact._core.dtypes import is_float, promote
from gpuact._core.view import Shape, View
from gpuact._graph.order import nodes_behind, postorder
from gpuact._ops.movement import assemble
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
    sums: dict[Node, _Sum] = {}

    def collect(x: Value, grad: Value | None) -> None:
        if grad is not None and x.size:
            sums.setdefault(x.node, _Sum(x.node)).include(x.view, grad)

    for output, seed in zip(outputs, seeds):
        if output.node in varying:
            collect(output, seed)
    for node in reversed(order):
        if node in sums and node not in stops:
            grad = sums.pop(node).total()
            for position, x in enumerate(node.inputs):
                if x.node in varying:
                    collect(x, node.op.gradient(node, grad, position))
    return [cast(sums[n].total() if n in sums else _zeros(n), n.dtype) for n in sources]


class _Sum:
    """The gradient of a node, from those of its views."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._whole: list[Value] = []
        self._parts: dict[View, Value] = {}

    def include(self, view: View, grad: Value) -> None:
        # What was computed in float32 gets a float32 gradient, as it may need the range.
        grad = cast(grad, promote(grad.dtype, self._node.dtype))
        repeated = [n for n, size in enumerate(view.shape) if size > 1 and not view.strides[n]]
        if repeated:
            grad = accumulate("sum", grad, repeated, keepdims=True)
            view = View(grad.shape, view.strides, view.offset)
        if view.covers(self._node.size):
            self._whole.append(reshape(grad.permute(view.memory_order()), self._node.shape))
        else:
            self._parts[view] = add(self._parts[view], grad) if view in self._parts else grad

    def total(self) -> Value:
        parts = list(self._parts.items())
        # So that the gradient of a loop over slices is not a whole tensor for each slice.
        together = len(parts) > 1 and _are_disjoint(list(self._parts), self._node.shape)
        batches = [parts] if together else [[part] for part in parts]
        return functools.reduce(add, [*self._whole, *map(self._scattered, batches)])

    def _scattered(self, parts: list[tuple[View, Value]]) -> Value:
        node = self._node
        is_covered = sum(view.size for view, _ in parts) == node.size
        background = [] if is_covered else [(node.value.view, _zeros(node))]
        return assemble(node.shape, promote(*(x.dtype for _, x in parts)), [*background, *parts])


def _zeros(node: Node) -> Value:
    return full(node.shape, 0, node.dtype)


def _are_disjoint(views: Sequence[View], shape: Shape) -> bool:
    """Whether there is an axis of `shape` on which each view has a stretch to itself."""
    for axis in range(len(shape)):
        coordinate = View(shape, tuple(int(other == axis) for other in range(len(shape))))
        along = [view.through(coordinate) for view in views]
        if all(along):
            stretches = sorted(view.reach() for view in along if view)
            if all(last < first for (_, last), (first, _) in itertools.pairwise(stretches)):
                return True
    return False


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

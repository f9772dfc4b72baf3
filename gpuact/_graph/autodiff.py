"""Reverse-mode differentiation: from a graph to the graph of its gradients."""

import functools
import itertools
import math
from collections.abc import Sequence

from gpuact._core.dtypes import BOOL, is_float, promote
from gpuact._core.view import Shape, View
from gpuact._graph.order import nodes_behind, postorder
from gpuact._ops.attention import Attention
from gpuact._ops.movement import Take, Write, assemble, concatenate, store
from gpuact._ops.node import Empty, Input, Kind, Node, Value, as_node, copy, full, reshape
from gpuact._ops.pointwise import add, cast, where
from gpuact._ops.reduce import accumulate
from gpuact._ops.scatter import add_taken

# Attention's gradient is computed for one block of queries at a time. A block has at most this many
# scores, unless that would leave it fewer than `_FEWEST_QUERIES`.
_MAX_SCORES = 2**24
# Every block adds to the gradients of all the keys, so smaller blocks would be wasteful.
_FEWEST_QUERIES = 64


def gradients(
    outputs: Sequence[Value], seeds: Sequence[Value], sources: Sequence[Node]
) -> list[Value]:
    """Returns the gradient with respect to each node of `sources`.

    `seeds` has the gradient of each of `outputs`, where backpropagation starts.
    """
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
            if isinstance(node.op, Take):
                (source, rows), indices = node.inputs
                sums.setdefault(source, _Sum(source)).include_taken(rows, indices, grad)
                continue
            positions = [at for at, x in enumerate(node.inputs) if x.node in varying]
            for position, part in zip(positions, _input_gradients(node, grad, positions)):
                collect(node.inputs[position], part)
    return [cast(sums[n].total() if n in sums else _zeros(n), n.dtype) for n in sources]


def _input_gradients(node: Node, grad: Value, positions: Sequence[int]) -> Sequence[Value | None]:
    if not node.op.is_fused:
        return [node.op.gradient(node, grad, position) for position in positions]
    if isinstance(node.op, Attention):
        return _attention_gradients(node.op, node, grad, positions)
    return _through_simpler_ops(node, grad, positions)


def _through_simpler_ops(node: Node, grad: Value, positions: Sequence[int]) -> list[Value]:
    # Two inputs may be views of one node. A copy of each keeps their gradients apart.
    inputs = [copy(x) if at in positions else x for at, x in enumerate(node.inputs)]
    simpler = node.op.decompose(Node(node.op, inputs, node.shape, node.dtype))
    return gradients([simpler], [grad], [inputs[position].node for position in positions])


def _attention_gradients(
    op: Attention, node: Node, grad: Value, positions: Sequence[int]
) -> list[Value]:
    """Differentiates a block of queries at a time, so the scores are never all in memory."""
    axes, queries, keys = op.query_axes(), node.shape[2], op.operands(node).key.shape[2]
    step = max(_MAX_SCORES * queries // (math.prod(node.shape[:4]) * keys), _FEWEST_QUERIES)
    found: dict[int, list[Value]] = {position: [] for position in positions}
    for first in range(0, queries, step):
        count = min(step, queries - first)
        inputs = [x if a is None else x.narrow(a, first, count) for x, a in zip(node.inputs, axes)]
        # Make each block wait for the one before it, so that they can share scratch buffers.
        inputs[0] = _after(inputs[0], [parts[-1] for parts in found.values() if parts])
        seed = grad.narrow(2, first, count)
        block = Node(op, inputs, seed.shape, node.dtype)
        for position, part in zip(positions, _through_simpler_ops(block, seed, positions)):
            parts = found[position]
            parts.append(add(parts.pop(), part) if parts and axes[position] is None else part)
    return [parts[0] if len(parts) == 1 else concatenate(parts, 2) for parts in found.values()]


def _after(x: Value, earlier: Sequence[Value]) -> Value:
    """Returns `x` with a false dependency on `earlier`, so that the planner runs those first."""
    for each in earlier:
        x = where(full((), True, BOOL), x, Value(each.node, View((), (), each.view.offset)))
    return x


class _Sum:
    """Adds up the gradient of one node from the gradients of all the views that read it."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._whole: list[Value] = []
        self._parts: dict[View, Value] = {}
        self._taken: list[tuple[View, Value, Value]] = []

    def include(self, view: View, grad: Value) -> None:
        # Never narrow a gradient to the node's dtype here, as a float32 one may overflow float16.
        grad = cast(grad, promote(grad.dtype, self._node.dtype))
        repeated = [n for n, size in enumerate(view.shape) if size > 1 and not view.strides[n]]
        if repeated:
            grad = accumulate("sum", grad, repeated, keepdims=True)
            view = View(grad.shape, view.strides, view.offset)
        if view.covers(self._node.size):
            self._whole.append(reshape(grad.permute(view.memory_order()), self._node.shape))
        else:
            self._parts[view] = add(self._parts[view], grad) if view in self._parts else grad

    def include_taken(self, rows: View, indices: Value, grad: Value) -> None:
        self._taken.append((rows, indices, grad))

    def total(self) -> Value:
        """Returns the sum. A slice's or a gather's gradient is added only to the part it read."""
        total = self._of_views()
        for rows, indices, grad in self._taken:
            total = add_taken(cast(total, promote(total.dtype, grad.dtype)), rows, indices, grad)
        return total

    def _of_views(self) -> Value:
        node, parts = self._node, list(self._parts.items())
        if not parts:
            return functools.reduce(add, self._whole or [_zeros(node)])
        dtype = promote(*(x.dtype for x in (*self._whole, *self._parts.values())))
        zeros = full(node.shape, 0, dtype)
        if not self._whole and (len(parts) == 1 or _are_disjoint(list(self._parts), node.shape)):
            is_covered = sum(view.size for view in self._parts) == node.size
            background = [] if is_covered else [(node.value.view, zeros)]
            return assemble(node.shape, dtype, [*background, *parts])
        total = as_node(cast(functools.reduce(add, self._whole or [zeros]), dtype))
        for view, grad in parts:
            total = store(total, view, add(Value(total, view), grad))
        return Value(total, node.value.view)


def _zeros(node: Node) -> Value:
    return full(node.shape, 0, node.dtype)


def _are_disjoint(views: Sequence[View], shape: Shape) -> bool:
    """Whether the views cover separate ranges of some axis of `shape`, and so cannot overlap."""
    for axis in range(len(shape)):
        coordinate = View(shape, tuple(int(other == axis) for other in range(len(shape))))
        along = [view.through(coordinate) for view in views]
        if all(along):
            stretches = sorted(view.reach() for view in along if view)
            if all(last < first for (_, last), (first, _) in itertools.pairwise(stretches)):
                return True
    return False


def residuals(forward: Sequence[Value], backward: Sequence[Value]) -> list[Node]:
    """The nodes of the forward pass that the backward pass reads, and which must be saved.

    An array that is filled by a series of writes is not saved after each write, since every saved
    version would be a whole copy. The backward pass repeats those writes instead.
    """
    order = nodes_behind(forward)
    # Writes into a caller's tensor cannot be repeated, because its earlier contents are gone.
    repeatable: set[Node] = set()
    overwritten: set[Node] = set()
    for node in order:
        if isinstance(node.op, Write):
            base = node.inputs[0].node
            overwritten.add(base)
            if base in repeatable or not isinstance(base.op, Input | Write):
                repeatable.add(node)
        elif isinstance(node.op, Empty):
            repeatable.add(node)
    known = {node for node in order if node.op.kind is not Kind.GENERATED}
    known -= repeatable & overwritten
    reached = postorder(
        (x.node for x in backward), lambda n: () if n in known else (x.node for x in n.inputs)
    )
    return [node for node in reached if node in known]

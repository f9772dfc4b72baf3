"""Decides which ops share a kernel, in one pass from the outputs back to the inputs.

Where it can, an op joins the kernel of the reader that runs first. Otherwise it starts a kernel.

A kernel has at most one op that is not pointwise, its *anchor*, such as a sum or a matrix product.
The pointwise ops before the anchor are the kernel's *prologue*, and those after it its *epilogue*.

Each kernel has a *level*, which is higher than the level of every kernel that must run after it. So
two kernels of the same level never depend on each other, and merging them cannot create a cycle.

This pass ignores the limits on a kernel's size and buffers, because a merged kernel often needs
fewer buffers than its parts do. `split` applies those limits afterwards.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuact._graph.group import (
    Chain,
    evaluations,
    extended,
    inlined_inputs,
    is_one_to_one,
    operations,
)
from gpuact._graph.order import nodes_behind, postorder
from gpuact._graph.writes import readers_before
from gpuact._ops.movement import Write
from gpuact._ops.node import Kind, Node, Value

# An op that is read through more views than this is stored, not computed again for each.
_MAX_CHAINS = 4
# Costs are counted in arithmetic operations: one more dispatch, and one load or store.
_DISPATCH_COST = 2**20
_ACCESS_COST = 8
# A reduction such as softmax may run its prologue once for each pass over a row. A prologue up to
# this cost is counted only once, because it is mostly loads, and the later passes hit the cache.
_LIGHT_COST = 64


@dataclass(eq=False)
class _Kernel:
    """A kernel that is still collecting its ops. Merged kernels form a union-find structure."""

    level: int
    # The number of elements in each result that the kernel stores, or None if the results differ.
    count: int | None
    # A reduction or product, not yet reached by the walk, whose epilogue this kernel could become.
    upstream_anchor: Node | None
    # How many indices the kernel runs over, not counting those of a prologue.
    span: int
    anchor: Node | None = None
    members: list[Node] = field(default_factory=list)
    # Whether the kernel must wait for another kernel, and so cannot be moved to run earlier.
    follows_a_kernel: bool = False
    merged_into: _Kernel | None = None

    def current(self) -> _Kernel:
        """The kernel that this one has been merged into, or this one if it was never merged."""
        kernel = self
        while kernel.merged_into:
            kernel = kernel.merged_into
        if kernel is not self:
            self.merged_into = kernel
        return kernel

    def absorb(self, other: _Kernel) -> None:
        """Merges `other` into this kernel, if both are pointwise and `other` can run this early."""
        if other is self or self.anchor or other.anchor:
            return
        if other.level < self.level and other.follows_a_kernel:
            return
        anchors = {self.upstream_anchor, other.upstream_anchor} - {None}
        if len(anchors) > 1 or (anchors and self.count != other.count):
            return
        self.count = self.count if self.count == other.count else None
        self.span = max(self.span, other.span)
        self.upstream_anchor = self.upstream_anchor or other.upstream_anchor
        self.follows_a_kernel |= other.follows_a_kernel
        self.members, fewer = sorted((self.members, other.members), key=len, reverse=True)
        self.members += fewer
        other.merged_into, other.members = self, []


class _Use(NamedTuple):
    """One read of a node by a kernel."""

    kernel: _Kernel
    # The views through which the kernel reads the node, or None if it needs the node in a buffer.
    chain: Chain | None
    in_prologue: bool = False


def fuse(outputs: Sequence[Value]) -> list[list[Node]]:
    """Partitions the ops behind `outputs` into kernels. Each lists its ops in running order."""
    order, overwriters = _order_with_overwriters(outputs)
    results = {x.node for x in outputs}
    anchors = _anchors_upstream(order, results)
    costs = _costs_upstream(order)
    uses: defaultdict[Node, list[_Use]] = defaultdict(list)
    kernels: dict[Node, _Kernel] = {}
    for node in reversed(order):
        if node.op.kind in (Kind.BUFFER, Kind.GENERATED):
            continue
        readers = _readers(uses[node])
        writers = [kernels[write].current() for write in overwriters.get(node, ())]
        consumer = _consumer_to_join(
            node, readers, writers, uses[node], node in results, anchors[node], costs[node]
        )
        if consumer is None:
            level = 1 + max((later.current().level for later in (*readers, *writers)), default=0)
            count = evaluations(node)
            consumer = kernels[node] = _Kernel(level, count, anchors[node], count)
        if node.op.kind is Kind.CONTRACTION:
            _merge_parts(readers)
        others = {reader.current() for reader in readers} - {consumer}
        for later in (others | {writer.current() for writer in writers}) - {consumer}:
            later.follows_a_kernel = True
        _add(consumer, node, uses, stored=bool(others) or node in results)
    for node in order:
        if node.op.kind is Kind.BUFFER:
            _merge_siblings(_readers(uses[node]))
    position = {node: index for index, node in enumerate(order)}
    return [
        sorted(k.members, key=position.__getitem__) for k in kernels.values() if not k.merged_into
    ]


def _order_with_overwriters(outputs: Sequence[Value]) -> tuple[list[Node], dict[Node, list[Node]]]:
    """A running order for the nodes and, for each node, the writes that overwrite its inputs."""
    order = nodes_behind(outputs)
    before = readers_before(order)
    overwriters = defaultdict(list)
    for write, readers in before.items():
        for reader in readers:
            overwriters[reader].append(write)
    if before:
        roots = (x.node for x in outputs)
        order = postorder(roots, lambda n: [*(x.node for x in n.inputs), *before.get(n, ())])
    return order, overwriters


def _costs_upstream(order: Sequence[Node]) -> dict[Node, int]:
    """For each node, the extra cost of recomputing one element instead of loading it.

    The cost covers all the pointwise ops behind the node, and their loads. One load is not counted,
    because reading a stored element takes a load too.
    """
    costs: dict[Node, int] = {}
    for node in order:
        costs[node] = 0
        if node.op.kind is Kind.POINTWISE and not isinstance(node.op, Write):
            sources = {x for x, _ in inlined_inputs(node) if x.op.kind is not Kind.GENERATED}
            behind = sum(costs[source] + _ACCESS_COST for source in sources) - _ACCESS_COST
            # An op that is reached by several paths is counted once for each, so the sum can grow
            # exponentially. Cap it.
            costs[node] = min(operations(node) + max(behind, 0), _DISPATCH_COST)
    return costs


def _anchors_upstream(order: Sequence[Node], results: set[Node]) -> dict[Node, Node | None]:
    """Maps each node to a reduction or product whose epilogue could compute it, or to None.

    The pointwise ops between the two must each read every element once, and must not need a buffer
    for their own result. A reduction or product maps to itself.
    """
    stored = set(results)
    for node in order:
        stored.update(x.node for at, x in enumerate(node.inputs) if node.op.needs_buffer(at))
    anchors: dict[Node, Node | None] = {}
    for node in order:
        anchors[node] = node if node.op.kind in (Kind.REDUCTION, Kind.CONTRACTION) else None
        if node.op.kind is Kind.POINTWISE:
            for source, view in inlined_inputs(node):
                is_free = source not in stored or anchors[source] is source
                if anchors[source] and is_free and view.covers(source.size):
                    anchors[node] = anchors[source]
    return anchors


def _readers(uses: Sequence[_Use]) -> list[_Kernel]:
    """The kernels of `uses`, in the order in which they run."""
    return sorted(dict.fromkeys(use.kernel.current() for use in uses), key=lambda k: -k.level)


def _merge_siblings(readers: Sequence[_Kernel]) -> None:
    """Merges pointwise kernels of one size that read the same input, so it is loaded only once."""
    first: dict[tuple[int | None, int], _Kernel] = {}
    for reader in readers:
        if not reader.anchor:
            first.setdefault((reader.count, reader.level), reader).absorb(reader)


def _merge_parts(readers: Sequence[_Kernel]) -> None:
    """Merges pointwise kernels that read parts of one product, such as its queries and its keys."""
    first: dict[int, _Kernel] = {}
    for reader in map(_Kernel.current, readers):
        if not (reader.anchor or reader.upstream_anchor):
            first.setdefault(reader.level, reader).absorb(reader)


def _consumer_to_join(
    node: Node,
    readers: Sequence[_Kernel],
    writers: Sequence[_Kernel],
    uses: Sequence[_Use],
    is_result: bool,
    upstream_anchor: Node | None,
    cost: int,
) -> _Kernel | None:
    """The reader's kernel in which to compute `node`, or None if it needs one of its own.

    `writers` are the kernels that overwrite the node's inputs. `upstream_anchor` is a reduction or
    product whose epilogue could compute the node. `cost` is the cost of recomputing one element.
    """
    if not readers or isinstance(node.op, Write) or node.op.kind is Kind.ROUTINE:
        return None
    consumer, *rest = readers
    # These kernels need the node in a buffer, so they cannot compute it themselves.
    opaque = {use.kernel.current() for use in uses if use.chain is None}
    if consumer in opaque:
        return None
    for reader in rest:
        if reader not in opaque:
            consumer.absorb(reader)
    for writer in writers:
        if writer.current().level == consumer.level:
            consumer.absorb(writer.current())
    others = [reader for reader in rest if reader.current() is not consumer]
    later = {kernel.current() for kernel in (*others, *writers)} - {consumer}
    if any(kernel.level >= consumer.level for kernel in later):
        return None
    own = [use for use in uses if use.kernel.current() is consumer]
    chains = {use.chain or () for use in own}
    in_prologue = any(use.in_prologue for use in own)
    count = consumer.anchor.inputs[0].size if consumer.anchor and in_prologue else consumer.count
    # Whether the consumer would compute each element of the node exactly once.
    in_step = len(chains) == 1 and is_one_to_one(next(iter(chains)), count or 0, node.size)
    stored = is_result or bool(others)
    if node is upstream_anchor:
        fits = in_step and not consumer.anchor
    elif upstream_anchor:
        # In the anchor's epilogue the node costs no dispatch, and each element is computed once.
        # So it joins this reader only if the reader can become part of that epilogue too.
        fits = in_step and not in_prologue and (not stored or chains == {()})
    elif stored and (consumer.anchor or consumer.upstream_anchor):
        fits = in_step
    else:
        # Under a broadcast, or through several views, an element is computed again and again.
        span = consumer.span
        if consumer.anchor and in_prologue:
            passes = consumer.anchor.op.passes if cost > _LIGHT_COST else 1
            span = consumer.anchor.inputs[0].size * passes
        # Repeating a copy is free. The op that it copies gets this same test when it is reached.
        repeated = (span * len(chains) - node.size) * cost if operations(node) else 0
        fits = len(chains) <= _MAX_CHAINS and repeated <= _DISPATCH_COST + node.size * _ACCESS_COST
    return consumer if fits else None


def _add(consumer: _Kernel, node: Node, uses: defaultdict[Node, list[_Use]], stored: bool) -> None:
    """Puts `node` in the kernel, and records the kernel's uses of the node's inputs."""
    consumer.members.append(node)
    reached = {
        (u.chain or (), u.in_prologue) for u in uses.pop(node) if u.kernel.current() is consumer
    }
    if stored and not any(in_prologue for _, in_prologue in reached):
        reached.add(((), False))
        consumer.count = consumer.count if consumer.count == evaluations(node) else None
        consumer.span = max(consumer.span, evaluations(node))
    if node.op.kind is not Kind.POINTWISE:
        consumer.anchor, reached = node, {((), True)}
    for position, (source, view) in enumerate(node.inputs):
        if node.op.needs_buffer(position):
            uses[source].append(_Use(consumer, None))
        elif source.op.kind is not Kind.GENERATED:
            uses[source] += [
                _Use(consumer, extended(chain, view), early) for chain, early in reached
            ]

"""Decides which ops share a kernel, in one pass from the outputs back to the inputs.

Each op joins the first of its readers' kernels to run. A kernel's level is above that of every
kernel that must run after it, so no path connects two of one level and merging them makes no cycle.
Budgets are ignored here, as a group often needs fewer buffers once whole; `split` applies them.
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
# In operations: the price of one more dispatch, and of storing or loading one element.
_DISPATCH_COST = 2**20
_ACCESS_COST = 8


@dataclass(eq=False)
class _Kernel:
    level: int
    # How many elements each stored member has; None if they differ.
    count: int | None
    # The anchor that this could be the epilogue of.
    wanted: Node | None
    # How many indices it runs over, outside a prologue.
    span: int
    anchor: Node | None = None
    members: list[Node] = field(default_factory=list)
    follows_a_kernel: bool = False
    merged_into: _Kernel | None = None

    def current(self) -> _Kernel:
        kernel = self
        while kernel.merged_into:
            kernel = kernel.merged_into
        if kernel is not self:
            self.merged_into = kernel
        return kernel

    def absorb(self, other: _Kernel) -> None:
        """Take over the work of a pointwise kernel that can run as early as this one."""
        if other is self or self.anchor or other.anchor:
            return
        if other.level < self.level and other.follows_a_kernel:
            return
        wanted = {self.wanted, other.wanted} - {None}
        if len(wanted) > 1 or (wanted and self.count != other.count):
            return
        self.count = self.count if self.count == other.count else None
        self.span = max(self.span, other.span)
        self.wanted = self.wanted or other.wanted
        self.follows_a_kernel |= other.follows_a_kernel
        self.members, fewer = sorted((self.members, other.members), key=len, reverse=True)
        self.members += fewer
        other.merged_into, other.members = self, []


class _Use(NamedTuple):
    kernel: _Kernel
    # None where the reader needs a buffer.
    chain: Chain | None
    in_prologue: bool = False


def fuse(outputs: Sequence[Value]) -> list[list[Node]]:
    """The ops behind `outputs`, as the members of each kernel, in order within it."""
    order, deadlines = _order_with_deadlines(outputs)
    results = {x.node for x in outputs}
    anchors = _anchors_upstream(order, results)
    costs = _costs_upstream(order)
    uses: defaultdict[Node, list[_Use]] = defaultdict(list)
    kernels: dict[Node, _Kernel] = {}
    for node in reversed(order):
        if node.op.kind in (Kind.BUFFER, Kind.GENERATED):
            continue
        readers = _readers(uses[node])
        writers = [kernels[write].current() for write in deadlines.get(node, ())]
        host = _host(
            node, readers, writers, uses[node], node in results, anchors[node], costs[node]
        )
        if host is None:
            level = 1 + max((later.current().level for later in (*readers, *writers)), default=0)
            count = evaluations(node)
            host = kernels[node] = _Kernel(level, count, anchors[node], count)
        others = {reader.current() for reader in readers} - {host}
        for later in (others | {writer.current() for writer in writers}) - {host}:
            later.follows_a_kernel = True
        _add(host, node, uses, stored=bool(others) or node in results)
    for node in order:
        if node.op.kind is Kind.BUFFER:
            _merge_siblings(_readers(uses[node]))
    position = {node: index for index, node in enumerate(order)}
    return [
        sorted(k.members, key=position.__getitem__) for k in kernels.values() if not k.merged_into
    ]


def _order_with_deadlines(outputs: Sequence[Value]) -> tuple[list[Node], dict[Node, list[Node]]]:
    """An order to run the nodes in, and for each the writes that replace what it reads."""
    order = nodes_behind(outputs)
    before = readers_before(order)
    deadlines = defaultdict(list)
    for write, readers in before.items():
        for reader in readers:
            deadlines[reader].append(write)
    if before:
        roots = (x.node for x in outputs)
        order = postorder(roots, lambda n: [*(x.node for x in n.inputs), *before.get(n, ())])
    return order, deadlines


def _costs_upstream(order: Sequence[Node]) -> dict[Node, int]:
    """For each node, the operations that computing one element where it is read would add.

    They are those of all the pointwise work behind it, and of its loads but one, since a stored
    value would have to be loaded too.
    """
    costs: dict[Node, int] = {}
    for node in order:
        costs[node] = 0
        if node.op.kind is Kind.POINTWISE and not isinstance(node.op, Write):
            sources = {x for x, _ in inlined_inputs(node) if x.op.kind is not Kind.GENERATED}
            behind = sum(costs[source] + _ACCESS_COST for source in sources) - _ACCESS_COST
            # Work that paths share is counted for each, so the sum needs a bound.
            costs[node] = min(operations(node) + max(behind, 0), _DISPATCH_COST)
    return costs


def _anchors_upstream(order: Sequence[Node], results: set[Node]) -> dict[Node, Node | None]:
    """For each node, an anchor whose epilogue could compute it at no cost in memory."""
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
    """The kernels of `uses`, from the first to run."""
    return sorted(dict.fromkeys(use.kernel.current() for use in uses), key=lambda k: -k.level)


def _merge_siblings(readers: Sequence[_Kernel]) -> None:
    """Kernels of one size that read the same input can read it once."""
    first: dict[tuple[int | None, int], _Kernel] = {}
    for reader in readers:
        if not reader.anchor:
            first.setdefault((reader.count, reader.level), reader).absorb(reader)


def _host(
    node: Node,
    readers: Sequence[_Kernel],
    writers: Sequence[_Kernel],
    uses: Sequence[_Use],
    is_result: bool,
    ride: Node | None,
    cost: int,
) -> _Kernel | None:
    """The reader's kernel in which to compute `node`, or None if it needs one of its own.

    `writers` overwrite what it reads, and `ride` is the anchor whose epilogue could compute it.
    """
    if not readers or isinstance(node.op, Write):
        return None
    host, *rest = readers
    opaque = {use.kernel.current() for use in uses if use.chain is None}
    if host in opaque:
        return None
    for reader in rest:
        if reader not in opaque:
            host.absorb(reader)
    for writer in writers:
        if writer.current().level == host.level:
            host.absorb(writer.current())
    others = [reader for reader in rest if reader.current() is not host]
    later = {kernel.current() for kernel in (*others, *writers)} - {host}
    if any(kernel.level >= host.level for kernel in later):
        return None
    own = [use for use in uses if use.kernel.current() is host]
    chains = {use.chain or () for use in own}
    in_prologue = any(use.in_prologue for use in own)
    count = host.anchor.inputs[0].size if host.anchor and in_prologue else host.count
    in_step = len(chains) == 1 and is_one_to_one(next(iter(chains)), count or 0, node.size)
    stored = is_result or bool(others)
    if node is ride:
        fits = in_step and not host.anchor
    elif ride:
        # Its own epilogue costs no dispatch, and computes each element once.
        fits = in_step and not in_prologue and (not stored or chains == {()})
    elif stored and (host.anchor or host.wanted):
        fits = in_step
    else:
        # Under a broadcast, or through several views, an element is computed again and again.
        span = host.anchor.inputs[0].size if host.anchor and in_prologue else host.span
        # A copy is never stored for that reason: the op behind it is smaller, and is asked in turn.
        repeated = (span * len(chains) - node.size) * cost if operations(node) else 0
        fits = len(chains) <= _MAX_CHAINS and repeated <= _DISPATCH_COST + node.size * _ACCESS_COST
    return host if fits else None


def _add(host: _Kernel, node: Node, uses: defaultdict[Node, list[_Use]], stored: bool) -> None:
    host.members.append(node)
    reached = {(u.chain or (), u.in_prologue) for u in uses.pop(node) if u.kernel.current() is host}
    if stored and not any(in_prologue for _, in_prologue in reached):
        reached.add(((), False))
        host.count = host.count if host.count == evaluations(node) else None
        host.span = max(host.span, evaluations(node))
    if node.op.kind is not Kind.POINTWISE:
        host.anchor, reached = node, {((), True)}
    for position, (source, view) in enumerate(node.inputs):
        if node.op.needs_buffer(position):
            uses[source].append(_Use(host, None))
        elif source.op.kind is not Kind.GENERATED:
            uses[source] += [_Use(host, extended(chain, view), early) for chain, early in reached]

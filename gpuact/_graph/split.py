"""Splits fused kernels that are too long or bind too many buffers, then orders all the kernels."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuact._core.dtypes import stored_bytes
from gpuact._core.launch import Capabilities, ceil_div
from gpuact._core.limits import LAYOUT_ROWS, MAX_BUFFERS, MAX_LOOPING_OPS
from gpuact._graph.group import Group, make_group, operations
from gpuact._graph.order import postorder
from gpuact._ops.movement import Take, Write
from gpuact._ops.node import Kind, Node, Scalar, Value
from gpuact._ops.pointwise import Call
from gpuact._ops.reduce import Running

# The most op evaluations in one kernel. This keeps the kernel's uniforms within the 1,023 members
# that one struct may have.
_MAX_STEPS = 200
# A driver's compile time grows faster than a shader does, so a long chain is cut into pieces.
# This many operations is about 16 tanhs, or a chain of eight activations with its gradient.
_MAX_OPERATIONS = 800
_MAX_LOADS = 48


def split(
    kernels: Sequence[Sequence[Node]], outputs: Sequence[Value], capabilities: Capabilities
) -> list[Group]:
    """Returns groups that fit the limits, in running order.

    A group runs after the groups that compute its inputs, and after those that read what it
    overwrites.
    """
    shared = {x.node for x in outputs}
    for members in kernels:
        shared |= {x.node for node in members for x in node.inputs} - set(members)
    groups = [group for members in kernels for group in _cut(members, shared, capabilities)]
    maker = {node: index for index, group in enumerate(groups) for node in group.stored}
    reads = [group.reads() for group in groups]
    readers = defaultdict(list)
    for index, nodes in enumerate(reads):
        for node in nodes:
            readers[node].append(index)

    def earlier(index: int) -> Iterator[int]:
        yield from (maker[node] for node in reads[index] if node in maker)
        for write in _writes(groups[index]):
            yield from readers[write.inputs[0].node]

    order = postorder((maker[x.node] for x in outputs if x.node in maker), earlier)
    return [groups[index] for index in order]


def _writes(group: Group) -> list[Node]:
    return [node for node in group.stored if isinstance(node.op, Write)]


def _cut(members: Sequence[Node], shared: set[Node], capabilities: Capabilities) -> Iterator[Group]:
    """Greedily cuts `members` into runs that each fit in one kernel. A single op always fits."""
    last_read = {x.node: index for index, node in enumerate(members) for x in node.inputs}
    last_read.update((node, len(members)) for node in members if node in shared)
    start = 0

    def group_up_to(end: int) -> Group | None:
        run = members[start:end]
        group = make_group(run, [node for node in run if last_read[node] >= end])
        return group if group and (len(run) == 1 or _fits(group, capabilities)) else None

    while start < len(members):
        ends = _ends_within_buffers(members, start, last_read, capabilities)
        group = group_up_to(ends[-1])
        if group is None:
            # A shorter run may fail where a longer one fits, so bisection may miss the longest run.
            # But the run that it picks always fits: it has been tested, or it is a single op.
            too_long = bisect.bisect_left(ends, True, lo=1, key=lambda end: not group_up_to(end))
            group = group_up_to(ends[too_long - 1])
        assert group
        yield group
        start += len(group.members)


def _ends_within_buffers(
    members: Sequence[Node], start: int, last_read: dict[Node, int], capabilities: Capabilities
) -> list[int]:
    """The positions at which a run from `start` can end without binding too many buffers."""
    budget = min(MAX_BUFFERS, capabilities.bindings)
    ends = [start + 1]
    inside: set[Node] = set()
    read: set[Node] = set()
    alive: set[Node] = set()
    size = 0
    for index in range(start, min(start + _MAX_STEPS, len(members))):
        node = members[index]
        for source, _ in node.inputs[isinstance(node.op, Write) :]:
            if source not in inside and source.op.kind is not Kind.GENERATED:
                read.add(source)
            if last_read[source] == index:
                alive.discard(source)
        inside.add(node)
        alive.add(node)
        size += operations(node)
        if len(read) >= budget or size > _MAX_OPERATIONS:
            break
        if index > start and len(read) + len(alive) <= budget:
            ends.append(index + 1)
    return ends


def _fits(group: Group, capabilities: Capabilities) -> bool:
    inside = set(group.members)
    steps = size = loops = loads = rows = 0
    for body in filter(None, (group.prologue, group.epilogue)):
        for node, chains in body.chains.items():
            if node in inside:
                steps += len(chains)
                size += len(chains) * operations(node)
                loops += len(chains) if isinstance(node.op, Call) and node.op.size.has_loop else 0
                loads += len(chains) if isinstance(node.op, Take) else 0
            elif not isinstance(node.op, Scalar):
                loads += len(chains)
                rows += sum(len(view.shape) for c in chains for view in body.placed(c))
    # One invocation may loop over a whole row of a running sum. That can use up the driver's limit
    # on loop iterations, so no op with a loop of its own may share that kernel.
    is_serial = group.anchor and isinstance(group.anchor.op, Running)
    return (
        steps <= _MAX_STEPS
        and size <= _MAX_OPERATIONS
        and loops <= (0 if is_serial else MAX_LOOPING_OPS)
        and loads <= _MAX_LOADS
        and rows <= LAYOUT_ROWS // 2
        and _bindings(group, capabilities) <= capabilities.bindings
        and all(group.can_overwrite(write.inputs[0].node, write) for write in _writes(group))
    )


def _bindings(group: Group, capabilities: Capabilities) -> int:
    """How many bindings the group's kernel needs.

    A buffer that is larger than one binding takes several, unless a pointwise kernel goes through
    it in order. Such a kernel is launched once for each range instead.
    """
    total = 0
    for node in [*group.reads(), *(n for n in group.stored if not isinstance(n.op, Write))]:
        walked = node in group.stored or list(group.epilogue.chains.get(node, ())) == [()]
        ranges = ceil_div(stored_bytes(node.dtype, node.size), capabilities.binding_bytes)
        total += 1 if walked and group.anchor is None else ranges
    return total

"""Makes it safe for each write, such as `t[i] = x`, to change its array's buffer in place.

In the graph, a write produces a new value, and other nodes may still read the old one. Writing in
place is safe if all those readers run first; `readers_before` lists them for the scheduler. Where
no such order exists, this pass gives the reader or the write a copy.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from gpuact._graph.order import nodes_behind
from gpuact._graph.rewrite import rebuild, with_inputs
from gpuact._ops.movement import Store, Write
from gpuact._ops.node import Copy, Input, Node, Value, copy
from gpuact._ops.pointwise import clone


def make_writes_safe(outputs: Sequence[Value], updates: Sequence[Node]) -> list[Value]:
    """Adds the copies that writes need. `updates` are the outputs that overwrite an input."""
    order = nodes_behind(outputs)
    if not any(isinstance(node.op, Write) for node in order):
        return list(outputs)
    return _snapshot_late_reads(_give_each_write_a_buffer(order, outputs, updates))


def readers_before(order: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each write, the nodes that read the array's old contents, and so must run first."""
    writer_of = {_base(node): node for node in order if isinstance(node.op, Write)}
    readers = defaultdict(list)
    for node in order if writer_of else ():
        for source in dict.fromkeys(x.node for x in node.inputs):
            if writer_of.get(source, node) is not node:
                readers[writer_of[source]].append(node)
    return dict(readers)


def _base(write: Node) -> Node:
    """The array that a write changes."""
    return write.inputs[0].node


def _give_each_write_a_buffer(
    order: Sequence[Node], outputs: Sequence[Value], updates: Sequence[Node]
) -> list[Value]:
    """Makes a write work on a copy of its array, wherever it may not change the original.

    If several writes start from one array, only one of them gets the original. No write may change
    a result's buffer. An input's buffer may be changed only by the writes behind `updates`.
    """
    owners = {_base(node): node for node in order if isinstance(node.op, Write)}
    results = {x.node for x in outputs}
    owners = {b: w for b, w in owners.items() if b not in results and not isinstance(b.op, Input)}
    for node in updates:
        while isinstance(node.op, Write):
            owners[_base(node)] = node
            node = _base(node)

    def remake(node: Node, inputs: tuple[Value, ...]) -> Node:
        if isinstance(node.op, Write) and owners.get(_base(node)) is not node:
            inputs = (_duplicate(inputs[0].node).value, *inputs[1:])
        return with_inputs(node, inputs)

    # A result that an update goes on to overwrite is returned as a copy.
    copies = {node: copy(node.value).node for node in results if node in owners}
    return rebuild([Value(copies.get(x.node, x.node), x.view) for x in outputs], remake)


def _duplicate(node: Node) -> Node:
    """Returns a new node with the elements of `node`.

    If `node` is itself a copy, such as a fill with zeros, the new node reads the same input.
    """
    if isinstance(node.op, Copy):
        return Node(node.op, node.inputs, node.shape, node.dtype)
    return copy(node.value).node


def _snapshot_late_reads(outputs: Sequence[Value]) -> list[Value]:
    """Gives each reader that cannot run before the write a copy of the elements that it reads."""
    order = nodes_behind(outputs)
    late = _late_readers(order)
    for node in order:
        if isinstance(node.op, Write) and any(_clashes(node, x) for x in node.inputs[1:]):
            late[_base(node)].add(node)
    if not late:
        return list(outputs)
    read = {
        base: {x.view.without_repeats() for node in nodes for x in _reads(node) if x.node is base}
        for base, nodes in late.items()
    }
    # If the parts to save add up to the size of the array, copy the whole array once instead.
    in_whole = {
        base for base, views in read.items() if sum(view.size for view in views) >= base.size
    }
    snapshots: dict[Value, Value] = {}

    def snapshot(old: Node, x: Value) -> Value:
        part = x.node.value if old in in_whole else Value(x.node, x.view.without_repeats())
        if part not in snapshots:
            snapshots[part] = clone(part)
        copied = snapshots[part]
        return Value(copied.node, x.view) if old in in_whole else copied.expand(x.shape)

    def remake(node: Node, inputs: tuple[Value, ...]) -> Node:
        kept = len(inputs) - len(_reads(node))
        reads = (
            snapshot(old.node, x) if node in late.get(old.node, ()) else x
            for old, x in zip(node.inputs[kept:], inputs[kept:])
        )
        return with_inputs(node, (*inputs[:kept], *reads))

    return rebuild(outputs, remake)


def _reads(node: Node) -> tuple[Value, ...]:
    """The node's inputs, without the array that a write changes."""
    return node.inputs[1:] if isinstance(node.op, Write) else node.inputs


def _clashes(write: Node, x: Value) -> bool:
    """Whether a write reads elements that it also overwrites, as `t[1:] = t[:-1]` does."""
    op = write.op
    assert isinstance(op, Write)
    if x.node is not _base(write) or (isinstance(op, Store) and x.view == op.view):
        return False
    return x.view.may_overlap(op.overwrites)


def _late_readers(order: Sequence[Node]) -> defaultdict[Node, set[Node]]:
    """For each array that is written to, the readers that cannot run before that write.

    This simulates a run in which each write waits for the readers of the old contents. If the run
    gets stuck, some nodes are waiting for each other in a cycle. The cycle is broken by marking its
    smallest read as late, since that one is the cheapest to copy.
    """
    late: defaultdict[Node, set[Node]] = defaultdict(set)
    unread = {write: set(readers) for write, readers in readers_before(order).items()}
    if not unread:
        return late
    position = {node: index for index, node in enumerate(order)}
    writer_of = {_base(write): write for write in unread}
    missing = {node: {x.node for x in node.inputs} for node in order}
    users = defaultdict(list)
    for node in order:
        for source in missing[node]:
            users[source].append(node)
    ready = [node for node in order if not missing[node]]
    # The writes that have their inputs, and wait for readers.
    waiting: dict[Node, None] = {}

    def stop_waiting(write: Node, reader: Node) -> None:
        unread[write].discard(reader)
        if not unread[write] and write in waiting:
            del waiting[write]
            ready.append(write)

    while ready or waiting:
        if not ready:
            cycle = _cycle_from(
                next(iter(waiting)),
                lambda n: min(missing[n] or unread[n], key=position.__getitem__),
            )
            waits = [(w, reader) for w, reader in cycle if not missing[w]]
            write, reader = min(waits, key=lambda wait: _elements_read(_base(wait[0]), wait[1]))
            late[_base(write)].add(reader)
            stop_waiting(write, reader)
            continue
        node = ready.pop()
        for write in (writer_of[x.node] for x in node.inputs if x.node in writer_of):
            stop_waiting(write, node)
        for user in users[node]:
            missing[user].remove(node)
            if not missing[user] and unread.get(user):
                waiting[user] = None
            elif not missing[user]:
                ready.append(user)
    return late


def _cycle_from(node: Node, waits_for: Callable[[Node], Node]) -> list[tuple[Node, Node]]:
    """Follows `waits_for` until it loops. Returns the loop, as pairs (node, what it waits for)."""
    path: dict[Node, Node] = {}
    while node not in path:
        path[node] = waits_for(node)
        node = path[node]
    return list(path.items())[list(path).index(node) :]


def _elements_read(base: Node, reader: Node) -> int:
    return sum(x.view.without_repeats().size for x in _reads(reader) if x.node is base)

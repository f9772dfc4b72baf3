"""A group is the set of ops that one kernel computes. This module works out their indexing.

A kernel runs over the flat indices of its output. To find which element of a fused op it needs, it
passes that index through the views between the output and the op: a *chain*. In `relu(x).T + y`,
the chain from the add to the relu is one transposing view. An op that is reached through two
different chains is computed twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from gpuact._core.sources import Sources
from gpuact._core.view import View
from gpuact._ops.movement import Store, Write
from gpuact._ops.node import Kind, Node, Relayout
from gpuact._ops.pointwise import Call

# The view nearest the kernel's output is first. The empty chain maps each index to itself.
Chain: TypeAlias = tuple[View, ...]


def extended(chain: Chain, *views: View) -> Chain:
    """`chain` followed by `views`. Neighbouring views are merged where strides can express that."""
    for view in views:
        composed = chain[-1].through(view) if chain else None
        outer, last = (chain[:-1], composed) if composed else (chain, view)
        last = last.coalesced()
        is_identity = last.offset == 0 and last.strides in ((), (1,))
        chain = outer if is_identity else (*outer, last)
    return chain


def is_one_to_one(chain: Chain, count: int, size: int) -> bool:
    """Whether `count` indices reach each of `size` elements exactly once."""
    return count == size and len(chain) <= 1 and all(view.covers(size) for view in chain)


def evaluations(node: Node) -> int:
    """How many elements a kernel computes to store the node. A write computes only its part."""
    return node.op.view.size if isinstance(node.op, Write) else node.size


def operations(node: Node) -> int:
    """About how many instructions a pointwise node takes for one element. A copy takes none."""
    return node.op.size.operations + 1 if isinstance(node.op, Call) else 0


def inlined_inputs(node: Node) -> Iterator[tuple[Node, View]]:
    """The inputs that can be computed inline, because the node does not need them in a buffer."""
    for position, value in enumerate(node.inputs):
        if not node.op.needs_buffer(position):
            yield value


class Body(NamedTuple):
    """The pointwise ops of a `Group`'s prologue or epilogue. They run over `size` flat indices."""

    size: int
    # For each member, and each node that a member reads: the chains through which it is reached.
    chains: dict[Node, dict[Chain, None]]
    # The nodes that are written to buffers, each with the chain that gives the element to write.
    stores: dict[Node, Chain]
    # Maps the kernel's own index to the index that `chains` start from. It is empty unless the
    # epilogue reads its anchor in another order, as through a transpose.
    placement: Chain = ()

    def placed(self, chain: Chain) -> Chain:
        return extended(self.placement, *chain) if self.placement else chain

    def destination(self, node: Node) -> Chain:
        """The chain from the kernel's index to the offset at which `node` is stored."""
        chain = self.placed(self.stores[node])
        return extended(chain, node.op.view) if isinstance(node.op, Write) else chain


class Group(NamedTuple):
    """The ops of one kernel."""

    members: tuple[Node, ...]
    # The members that are written to buffers. The others stay in registers.
    stored: tuple[Node, ...]
    # The one member that is not pointwise, such as a reduction or a matrix product, if any.
    anchor: Node | None
    # The pointwise ops that compute a reduction's input as it is loaded.
    prologue: Body | None
    # The pointwise ops after the anchor. With no anchor, that is all the members.
    epilogue: Body

    @property
    def label(self) -> str:
        return ", ".join(node.op.label for node in self.members)

    @property
    def sources(self) -> Sources:
        """The ONNX nodes in this kernel. The anchor's node is first, as it takes the most time."""
        leading = self.anchor.sources[:1] if self.anchor else ()
        # A relayout serves a later layer. Naming that layer here would suggest that it runs here.
        named = [node for node in self.members if not isinstance(node.op, Relayout)]
        others = {source for node in named or self.members for source in node.sources}
        return (*leading, *sorted(others.difference(leading)))

    def reads(self) -> list[Node]:
        return buffers_read(self.members)

    def can_overwrite(self, source: Node, target: Node) -> bool:
        """Whether the kernel can store `target` in the buffer of `source`, which it may also read.

        Invocations run in any order. So an invocation may read an element only if it is the one
        that overwrites that element, or if no invocation overwrites it.
        """
        op, body = target.op, self.epilogue
        if target not in body.stores:
            return False
        for node in self.members:
            for position, (read, view) in enumerate(node.inputs):
                if read is not source or (
                    position == 0 and node is target and isinstance(op, Write)
                ):
                    continue
                if isinstance(op, Write) and not view.may_overlap(op.overwrites):
                    continue
                in_prologue = self.prologue and node in self.prologue.chains
                if node is self.anchor or in_prologue or node.op.needs_buffer(position):
                    return False
                if isinstance(op, Write) and not isinstance(op, Store):
                    return False
                written = body.destination(target)
                if any(
                    body.placed(extended(chain, view)) != written for chain in body.chains[node]
                ):
                    return False
        return True


def buffers_read(members: Sequence[Node]) -> list[Node]:
    """The nodes in memory that `members` read, or write into."""
    inside = set(members)
    sources = dict.fromkeys(value.node for node in members for value in node.inputs)
    return [node for node in sources if node not in inside and node.op.kind is not Kind.GENERATED]


def _trace_chains(
    members: Sequence[Node], roots: Iterable[tuple[Node, Chain]]
) -> dict[Node, dict[Chain, None]]:
    """Walks back from `roots` through the pointwise members, and collects each node's chains."""
    chains = {node: {chain: None} for node, chain in roots}
    for node in reversed(members):
        if node in chains and node.op.kind is Kind.POINTWISE:
            for source, view in inlined_inputs(node):
                reached = (extended(chain, view) for chain in chains[node])
                chains.setdefault(source, {}).update(dict.fromkeys(reached))
    return chains


def make_group(members: Sequence[Node], stored: Sequence[Node]) -> Group | None:
    """The group for `members`, given in running order, or None if no single kernel can run them."""
    anchor = next((node for node in members if node.op.kind is not Kind.POINTWISE), None)
    prologue = None
    if anchor and anchor.op.kind is Kind.REDUCTION:
        prologue = _prologue(members, stored, anchor)
        if prologue is None:
            return None
    roots = [node for node in stored if not (prologue and node in prologue.stores)]
    epilogue = _epilogue(members, roots, anchor)
    return epilogue and Group(tuple(members), tuple(stored), anchor, prologue, epilogue)


def _prologue(members: Sequence[Node], stored: Sequence[Node], anchor: Node) -> Body | None:
    source = anchor.inputs[0]
    chains = _trace_chains(members, [(source.node, extended((), source.view))])
    stores = {}
    for node in stored:
        if node in chains:
            stores[node], *others = chains[node]
            if others or not is_one_to_one(stores[node], source.size, node.size):
                return None
    return Body(source.size, chains, stores)


def _epilogue(members: Sequence[Node], roots: Sequence[Node], anchor: Node | None) -> Body | None:
    stores: dict[Node, Chain] = {node: () for node in roots if node is not anchor}
    chains = _trace_chains(members, stores.items())
    if anchor is None:
        return Body(max(map(evaluations, roots)), chains, stores)
    chain, *others = chains.setdefault(anchor, {(): None})
    if others or not all(is_one_to_one(chain, evaluations(n), anchor.size) for n in roots):
        return None
    if anchor in roots:
        stores[anchor] = chain
    # The kernel visits elements in the anchor's order. If the epilogue reads the anchor transposed,
    # the kernel instead stores each result at the transposed index.
    return Body(anchor.size, chains, stores, extended((), *(view.inverse() for view in chain)))

"""Tracks which nodes of the user's model each graph node came from, for `explain` and profiles.

The importer sets `Node.sources` on the nodes that each ONNX node makes, and a rewrite passes them
on to the nodes that it makes. They never affect what is computed. Eager ops and compiled functions
have no sources.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuact._core.sources import Source, Sources
from gpuact._graph.order import nodes_behind
from gpuact._ops.node import Node, Value


def attribute(roots: Iterable[Node], sources: Sources) -> None:
    """Sets `sources` on `roots` and on the nodes behind them, stopping at nodes that have some."""
    pending = list(roots) if sources else []
    while pending:
        node = pending.pop()
        # Inputs and constants are shared between plans, and no kernel computes them.
        if node.inputs and not node.sources:
            node.sources = sources
            pending += [x.node for x in node.inputs]


def keep_absorbed_sources(before: Sequence[Value], after: Sequence[Value]) -> None:
    """Finds the sources that rewriting `before` into `after` lost, and gives each to a reader.

    A convolution may take over the Pad before it, for example. No graph node is left of the Pad, so
    it is named with the convolution, which now does its work.
    """
    remaining = nodes_behind(after)
    present = {source for node in remaining for source in node.sources}
    if not present:
        return
    # An old node's heir is a source of one of its readers that survived the rewrite. The old node's
    # lost sources are added to the new nodes that have the heir.
    heirs = {old.node: new.node.sources[0] for old, new in zip(before, after) if new.node.sources}
    absorbed: defaultdict[Source, dict[Source, None]] = defaultdict(dict)
    for node in reversed(nodes_behind(before)):
        heir = next((x for x in node.sources if x in present), None) or heirs.get(node)
        if heir is None:
            continue
        for source in node.sources:
            if source not in present:
                absorbed[heir][source] = None
        for x in node.inputs:
            heirs[x.node] = heir
    for node in remaining if absorbed else ():
        node.sources += tuple(x for own in node.sources for x in absorbed.get(own, ()))

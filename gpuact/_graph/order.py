"""Topological order, without recursion, so that a graph may be of any depth."""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import TypeVar

from gpuact._ops.node import Node, Value

T = TypeVar("T", bound=Hashable)


def postorder(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """Lists each item after its `sources`.

    The walk is depth first. It finishes one branch before the next, which keeps few values alive.
    """
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(sources(item)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def nodes_behind(outputs: Iterable[Value], known: Container[Node] = ()) -> list[Node]:
    """Lists the nodes of `outputs` and all that they depend on, each after its inputs.

    Nodes in `known` are left out, and the walk does not go past them.
    """
    return postorder(
        (x.node for x in outputs if x.node not in known),
        lambda node: [x.node for x in node.inputs if x.node not in known],
    )

"""What every kernel variant is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import Capabilities, Launch
from gpuact._core.view import Shape
from gpuact._graph.group import Group, make_group
from gpuact._kernels.shader import Shader
from gpuact._ops.node import Kind, Node, Op

# A rough price of a fused op or of a memory access, in multiplications.
STEP_COST = 32


class Variant(ABC):
    """One way to compute a group. Each is a frozen dataclass of a kernel's tunable sizes."""

    @abstractmethod
    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        """Writes the kernel. It chooses nothing."""


V = TypeVar("V", bound=Variant)


def default_first(default: V, every: Iterable[V]) -> list[Variant]:
    return [default, *(variant for variant in every if variant != default)]


Offer: TypeAlias = Callable[[Node, Capabilities], list[Variant]]
# For an op with a kernel of its own: what lists the variants for one of its nodes.
OFFERS: dict[type[Op], Offer] = {}


def variants_for(op: type[Op]) -> Callable[[Offer], Offer]:
    def enter(offer: Offer) -> Offer:
        OFFERS[op] = offer
        return offer

    return enter


def workspace(shape: Shape) -> Node:
    """Floats that one kernel of a variant hands to the next; see `Shader.another`."""
    return Node(_Workspace(), (), shape, FLOAT32)


def storing(node: Node) -> Group:
    """A group whose epilogue only stores what the kernel has computed."""
    group = make_group([node], [node])
    assert group
    return group


class _Workspace(Op):
    kind = Kind.CONTRACTION

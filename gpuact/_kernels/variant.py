"""The base class of kernel variants, and the registry of the variants that each op offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import Capabilities, Launch
from gpuact._core.view import Shape
from gpuact._graph.group import Group, make_group
from gpuact._kernels.shader import Shader
from gpuact._ops.node import Kind, Node, Op

# The rough cost of one fused op or one memory access, in units of one multiplication.
STEP_COST = 32


class Variant(ABC):
    """One way to compute a group of fused ops: a kernel, with values for its tunable sizes.

    Each subclass is a frozen dataclass whose fields are those sizes. A field named `invocations` is
    the workgroup size.
    """

    @abstractmethod
    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        """Generate the kernel and return its launches. All tuning choices are already made."""


V = TypeVar("V", bound=Variant)


def default_first(default: V, every: Iterable[V]) -> list[Variant]:
    return [default, *(variant for variant in every if variant != default)]


Offer: TypeAlias = Callable[[Node, Capabilities], list[Variant]]
# Maps each op that has its own kernel to the function that lists the variants for a node.
OFFERS: dict[type[Op], Offer] = {}


def variants_for(op: type[Op]) -> Callable[[Offer], Offer]:
    """A decorator that registers a function in `OFFERS`, as the one that lists `op`'s variants."""

    def enter(offer: Offer) -> Offer:
        OFFERS[op] = offer
        return offer

    return enter


def workspace(shape: Shape) -> Node:
    """A node for a temporary float32 buffer that one kernel of a variant fills for the next.

    Pass it to `Shader.another` so that those kernels can bind it.
    """
    return Node(_Workspace(), (), shape, FLOAT32)


def storing(node: Node) -> Group:
    """Return a group for a kernel that stores its result in `node`, with no fused ops."""
    group = make_group([node], [node])
    assert group
    return group


class _Workspace(Op):
    # Not pointwise, so that `storing` treats the node as the result of the kernel's main op.
    kind = Kind.CONTRACTION

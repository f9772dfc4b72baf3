"""What every kernel variant is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypeVar

from gpuact._core.launch import Launch
from gpuact._graph.group import Group
from gpuact._kernels.shader import Shader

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

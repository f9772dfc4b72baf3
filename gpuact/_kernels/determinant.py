"""The kernel of one step of Gaussian elimination, which computes determinants."""

from dataclasses import dataclass

from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.routine import define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.determinant import Eliminate
from gpuact._ops.node import Node


@dataclass(frozen=True)
class Columns(Variant):
    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor
        matrices, size, _ = anchor.shape
        define_reader(shader, "element", "matrix row column", anchor.inputs[0])
        shader.constants(INVOCATIONS=self.invocations)
        shader.params.words(matrices=matrices, size=size)
        workgroups = ceil_div(matrices * size, self.invocations)
        cost = self.invocations * size * 4 * STEP_COST
        result = shader.bind(anchor, write=True)
        return shader.launches("eliminate.wgsl", workgroups, cost, result=result)


_DEFAULTS = {"gpu": Columns(64), "software": Columns(32)}


@variants_for(Eliminate)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return default_first(_DEFAULTS[capabilities.family], _DEFAULTS.values())

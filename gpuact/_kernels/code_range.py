"""The kernel that finds the range of a tensor, for dynamic quantisation."""

from dataclasses import dataclass

from gpuact._core.launch import Capabilities, Launch
from gpuact._graph.group import Group
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.codes import RANGE_SPAN, CodeRange
from gpuact._ops.node import Node


@dataclass(frozen=True)
class Maxima(Variant):
    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        assert group.anchor
        source, parts = group.anchor.inputs[0].node, group.anchor.shape[0]
        name = shader.bind(source, vec4=True)
        result = shader.bind(group.anchor, write=True)
        one_by_one = f"vec4({', '.join(f'{name}_read(i + {n}u)' for n in range(4))})"
        four = f"{name}_read4(i)" if shader.uses_vec4(source) else one_by_one
        shader.function("elements4(i: u32) -> vec4<f32>", four)
        shader.constants(INVOCATIONS=self.invocations, SPAN=RANGE_SPAN, LAST=parts == 1)
        shader.params.words(count=source.size)
        return shader.launches("code_range.wgsl", parts, RANGE_SPAN * STEP_COST, result=result)


_DEFAULTS = {"gpu": Maxima(256), "software": Maxima(8)}


@variants_for(CodeRange)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return default_first(_DEFAULTS[capabilities.family], _DEFAULTS.values())

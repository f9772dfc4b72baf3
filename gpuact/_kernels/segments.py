"""The kernel of one pass of a reduction by key."""

from dataclasses import dataclass

from gpuact._core.dtypes import function_for
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, variants_for
from gpuact._ops.node import Node
from gpuact._ops.scatter import SEGMENT_FAN_IN, ReduceSegments


@dataclass(frozen=True)
class Segments(Variant):
    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, ReduceSegments)
        op, (values, keys) = anchor.op, anchor.inputs
        shader.element_type(anchor.dtype)
        define_reader(shader, "value_at", values)
        define_reader(shader, "key_at", keys)
        combine = function_for(op.combine, anchor.dtype)
        shader.function("combine(a: Element, b: Element) -> Element", f"{combine}(a, b)")
        shader.constants(INVOCATIONS=self.invocations)
        _, count, width = anchor.shape
        merged = min(op.span * SEGMENT_FAN_IN, count)
        shader.params.words(size=anchor.size, count=count, width=width, span=op.span, merged=merged)
        workgroups = ceil_div(anchor.size, self.invocations)
        cost = self.invocations * 8 * STEP_COST
        result = shader.bind(anchor, write=True)
        return shader.launches("reduce_segments.wgsl", workgroups, cost, result=result)


@variants_for(ReduceSegments)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return [Segments(128)]

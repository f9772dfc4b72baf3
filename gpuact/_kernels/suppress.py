"""The kernel of non-maximum suppression, which is launched once for each block of candidates."""

from dataclasses import dataclass

from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, variants_for
from gpuact._ops.node import Node
from gpuact._ops.suppress import Suppress


@dataclass(frozen=True)
class Blocks(Variant):
    # The candidates in a block. At most 128, because the kernel keeps one bit for each in a
    # vec4<u32>.
    block: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor, params = group.anchor, shader.params
        assert anchor and isinstance(anchor.op, Suppress)
        for name, x in zip(("coordinate_at", "order_at", "count_at"), anchor.inputs):
            define_reader(shader, name, x)
        (lists, depth), (images, boxes, _) = anchor.shape, anchor.inputs[0].shape
        shader.constants(BLOCK=self.block)
        params.number(anchor.op.overlap, "overlap")
        params.words(lists=lists, depth=depth, boxes=boxes, classes=lists // images)
        params.words(limit=min(anchor.op.limit, depth))
        result, cost = shader.bind(anchor, write=True), 2 * self.block**2 * STEP_COST
        blocks, launches = ceil_div(depth, self.block), []
        for block in range(blocks):
            params.words(block=block)
            launches += shader.launches(
                "suppress.wgsl", lists * (blocks - block), cost, result=result
            )
        return launches


@variants_for(Suppress)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return [Blocks(128)]

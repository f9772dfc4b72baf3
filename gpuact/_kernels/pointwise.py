"""The kernel of a group that has only pointwise ops."""

from gpuact._core.launch import Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import BodyWriter
from gpuact._kernels.shader import Shader

# A rough price of an op or a memory access, against a multiplication.
STEP_COST = 32


def lower_pointwise(shader: Shader, group: Group) -> list[Launch]:
    code = BodyWriter(shader, group, group.epilogue).code()
    # Starting an invocation costs a software adapter as much as copying a quad. With few lanes,
    # each CPU thread also walks straight through memory.
    lanes, quads = (256, 1) if shader.capabilities.cooperative else (8, 32)
    span, count = lanes * quads * 4, group.epilogue.size
    shader.params(count=count)
    cost = span * STEP_COST * (len(code.loads) + len(code.steps))
    return shader.launches(
        "pointwise.wgsl", ceil_div(count, span), cost, span, body=code, lanes=lanes, quads=quads
    )

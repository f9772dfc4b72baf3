"""The kernel of a group that has only pointwise ops."""

from dataclasses import dataclass

from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import FlatWriter
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first


@dataclass(frozen=True)
class Pointwise(Variant):
    invocations: int
    # How many vec4s each invocation processes.
    vectors: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        writer = FlatWriter(shader, group, group.epilogue)
        writer.write()
        span, count = self.invocations * self.vectors * 4, group.epilogue.size
        shader.constants(INVOCATIONS=self.invocations, VECTORS=self.vectors)
        shader.params.words(count=count)
        cost = span * STEP_COST * writer.work
        return shader.launches("pointwise.wgsl", ceil_div(count, span), cost, span)


_DEFAULTS = {
    "gpu": Pointwise(256, 1),
    # On a software adapter, starting an invocation costs as much as copying a vec4, so each
    # invocation processes many. A small workgroup also lets each CPU thread read memory in order.
    "software": Pointwise(8, 32),
}


def variants(capabilities: Capabilities) -> list[Variant]:
    return default_first(_DEFAULTS[capabilities.family], _DEFAULTS.values())

"""The kernel of one pass of a fast Fourier transform."""

import math
from dataclasses import dataclass

from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.routine import define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.fourier import FourierPass
from gpuact._ops.node import Node


@dataclass(frozen=True)
class Butterflies(Variant):
    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, FourierPass)
        op, x, params = anchor.op, anchor.inputs[0], shader.params
        rows, samples, parts = x.shape
        define_reader(shader, "part_of", "row sample part", x)
        shader.constants(INVOCATIONS=self.invocations, RADIX=op.radix)
        shader.constants(COMPLEX=parts == 2, TWIDDLES=op.done > 1)
        params.words(rows=rows, samples=samples, bins=anchor.shape[1])
        params.words(butterflies=op.length // op.radix, done=op.done)
        is_last = op.done * op.radix == op.length
        params.number(1.0 if op.inverse else -1.0, "direction")
        params.number(1 / op.length if op.inverse and is_last else 1.0, "scale")
        workgroups = ceil_div(rows * op.length // op.radix, self.invocations)
        cost = self.invocations * op.radix * 6 * STEP_COST
        result = shader.bind(anchor, write=True)
        angles = [2 * math.pi * j / op.radix for j in range(op.radix)]
        cosines, sines = (tuple(round(f(x), 12) for x in angles) for f in (math.cos, math.sin))
        return shader.launches(
            "fourier_pass.wgsl", workgroups, cost, result=result, cosines=cosines, sines=sines
        )


_DEFAULTS = {"gpu": Butterflies(64), "software": Butterflies(32)}


@variants_for(FourierPass)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return default_first(_DEFAULTS[capabilities.family], _DEFAULTS.values())

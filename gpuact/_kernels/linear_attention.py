"""The kernel of linear attention."""

from dataclasses import dataclass

from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.routine import LOOP_BUDGET, define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.linear_attention import LinearAttention, Operands
from gpuact._ops.node import Node


@dataclass(frozen=True)
class StateColumns(Variant):
    invocations: int
    # How many invocations share a column of the state. With 1, the kernel needs no barrier.
    per_column: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, LinearAttention)
        op, operands, params = anchor.op, Operands(*anchor.inputs), shader.params
        (batch, heads, key_size, size), tokens = operands.state.shape, operands.value.shape[1]
        for name in ("query", "key", "value", "retention"):
            define_reader(shader, name, "item token head index", getattr(operands, name))
        define_reader(shader, "rate", "item token head", operands.rate)
        define_reader(shader, "initial_state", "item head row column", operands.state)
        rows, columns = ceil_div(key_size, self.per_column), self.invocations // self.per_column
        shader.constants(INVOCATIONS=self.invocations, PER_COLUMN=self.per_column, ROWS=rows)
        shader.constants(DELTA=op.delta, EVERY_STATE=op.keeps_every_state)
        params.words(batch=batch, tokens=tokens, heads=heads, key_size=key_size, size=size)
        params.words(group=operands.group, heads_per_key=heads // operands.key.shape[2])
        params.words(outputs_per_query=heads * operands.group // operands.query.shape[2])
        params.number(op.scale, "scale")
        result = shader.bind(anchor, write=True)
        workgroups = batch * heads * ceil_div(size, columns)
        # The loop iterations for one token. A long sequence is split into several launches, so that
        # no invocation exceeds LOOP_BUDGET.
        iterations = (operands.group + 3) * (rows + self.per_column + 2)
        most, launches = LOOP_BUDGET // iterations, []
        for first in range(0, tokens, most):
            end = min(first + most, tokens)
            params.words(first_token=first, end_token=end)
            cost = self.invocations * (end - first) * iterations * STEP_COST // 4
            launches += shader.launches("linear_attention.wgsl", workgroups, cost, result=result)
        return launches


_DEFAULTS = {"gpu": StateColumns(128, 8), "software": StateColumns(32, 1)}


@variants_for(LinearAttention)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return default_first(_DEFAULTS[capabilities.family], _DEFAULTS.values())

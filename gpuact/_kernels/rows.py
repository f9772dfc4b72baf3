"""The kernels of a reduction, a softmax, a norm and a running reduction."""

from dataclasses import dataclass

from gpuact._core.dtypes import function_for, is_float
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import RowWriter
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first
from gpuact._ops.node import Node, Scalar, full
from gpuact._ops.normalize import Softmax, Standardize
from gpuact._ops.pointwise import Call
from gpuact._ops.reduce import Reduce, Running, identity


@dataclass(frozen=True)
class Rows(Variant):
    invocations: int
    # How many of them share a row. One needs no barrier.
    per_row: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and group.prologue
        writers = [RowWriter(shader, group, body) for body in (group.prologue, group.epilogue)]
        shader.element_type(anchor.dtype)
        for writer in writers:
            writer.write()
        length, span, outputs = _extent(anchor)
        shader.constants(INVOCATIONS=self.invocations, PER_ROW=self.per_row)
        shader.params.words(
            rows=anchor.inputs[0].size // length, length=length, span=span, outputs=outputs
        )
        in_workgroup = self.invocations // self.per_row
        cost = in_workgroup * span * STEP_COST * (len(group.members) + 2)
        return shader.launches(_kernel(shader, anchor), ceil_div(outputs, in_workgroup), cost)


def _extent(anchor: Node) -> tuple[int, int, int]:
    """The length of a row, that of the spans that it is cut into, and the spans in all."""
    op = anchor.op
    assert isinstance(op, Reduce | Softmax | Standardize | Running)
    span = op.span if isinstance(op, Reduce) and op.span else op.length
    return op.length, span, anchor.inputs[0].size // op.length * ceil_div(op.length, span)


def _kernel(shader: Shader, anchor: Node) -> str:
    """Generates what only this op's kernel needs, and names its file."""
    op = anchor.op
    if isinstance(op, Softmax):
        shader.constants(LOG=op.log)
        return "softmax.wgsl"
    if isinstance(op, Standardize):
        shader.constants(CENTRED=op.centred)
        shader.params.number(op.eps, "eps")
        return "standardize.wgsl"
    assert isinstance(op, Reduce | Running)
    combine = function_for(op.combine, anchor.dtype)
    shader.function("reduce_pair(a: Element, b: Element) -> Element", f"{combine}(a, b)")
    start = full((), identity(op.name, anchor.dtype), anchor.dtype).node.op
    assert isinstance(start, Scalar)
    shader.function("identity() -> Element", shader.params.scalar(start))
    return "reduce.wgsl" if isinstance(op, Reduce) else "running.wgsl"


_SERIAL = {"gpu": Rows(256, 1), "software": Rows(32, 1)}
_NARROW, _WIDE = Rows(256, 32), Rows(256, 256)


def variants(group: Group, anchor: Node, capabilities: Capabilities) -> list[Variant]:
    serial = _SERIAL[capabilities.family]
    if isinstance(anchor.op, Running) and is_float(anchor.dtype):
        # Only in serial order does a running sum of chances never fall, which sampling relies on.
        return default_first(serial, _SERIAL.values())
    if any(isinstance(node.op, Call) and node.op.size.has_loop for node in group.members):
        # With more of a row, one invocation would run past some drivers' cap on loop iterations.
        return [_WIDE]
    _, span, outputs = _extent(anchor)
    # Where neighbouring rows lie side by side, one invocation for each coalesces by itself.
    interleaved = anchor.inputs[0].view.coalesced().strides[-1:] not in ((), (1,), (0,))
    if capabilities.family == "software" or span <= 8 or (interleaved and outputs >= 2048):
        default = serial
    else:
        default = _NARROW if span <= 512 else _WIDE
    return default_first(default, [*_SERIAL.values(), _NARROW, _WIDE])

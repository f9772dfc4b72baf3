"""The kernel of a reduction, a softmax, a norm or a running sum."""

from collections.abc import Hashable

from gpuact._core.dtypes import is_float
from gpuact._core.launch import Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import BodyWriter, constant, register_type
from gpuact._kernels.pointwise import STEP_COST
from gpuact._kernels.shader import Shader
from gpuact._ops.node import Node, Scalar, full
from gpuact._ops.normalize import Softmax, Standardize
from gpuact._ops.pointwise import Call
from gpuact._ops.reduce import Reduce, RunningSum, identity


def lower_rows(shader: Shader, group: Group, anchor: Node) -> list[Launch]:
    op = anchor.op
    assert group.prologue and isinstance(op, Reduce | Softmax | Standardize | RunningSum)
    writers = [BodyWriter(shader, group, body) for body in (group.prologue, group.epilogue)]
    prologue, epilogue = (writer.code() for writer in writers)
    rows, span = anchor.inputs[0].size // op.length, getattr(op, "span", None) or op.length
    outputs = rows * ceil_div(op.length, span)
    shader.params(rows=rows, length=op.length, span=span, outputs=outputs)
    lanes = _lanes(shader, group, anchor, span, outputs)
    invocations = 256 if shader.capabilities.cooperative else max(lanes, 32)
    per_group = invocations // lanes
    return shader.launches(
        "rows.wgsl",
        ceil_div(outputs, per_group),
        per_group * span * STEP_COST * (len(group.members) + 2),
        prologue=prologue,
        epilogue=epilogue,
        type=register_type(anchor.dtype),
        lanes=lanes,
        invocations=invocations,
        **_job(shader, anchor),
    )


def _job(shader: Shader, anchor: Node) -> dict[str, Hashable]:
    op, kind = anchor.op, "float" if is_float(anchor.dtype) else "int"
    if isinstance(op, Reduce):
        start = full((), identity(op.name, anchor.dtype), anchor.dtype).node.op
        assert isinstance(start, Scalar)
        combine = f"{op.combine}_{kind}"
        return {"job": "reduce", "combine": combine, "identity": constant(shader, start)}
    if isinstance(op, Standardize):
        shader.params(eps=float(op.eps))
        return {"job": "standardize", "centred": op.centred}
    return {"job": op.label, "combine": f"add_{kind}"}


def _lanes(shader: Shader, group: Group, anchor: Node, span: int, outputs: int) -> int:
    """How many invocations share a row."""
    if isinstance(anchor.op, RunningSum):
        return 1
    if any(isinstance(node.op, Call) and node.op.has_loop for node in group.members):
        # One invocation would run past some drivers' cap on loop iterations.
        return 256
    if not shader.capabilities.cooperative:
        return 1
    # Where neighbouring rows lie side by side, one invocation for each coalesces by itself.
    interleaved = anchor.inputs[0].view.coalesced().strides[-1:] not in ((), (1,), (0,))
    if span <= 8 or (interleaved and outputs >= 2048):
        return 1
    return 32 if span <= 512 else 256

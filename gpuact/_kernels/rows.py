"""Kernels that work along rows: reductions, softmax, norms, and scans such as cumsum.

A row is the run of elements that is reduced together. The planner cuts a long row into "spans",
which these kernels treat as separate rows.
"""

from dataclasses import dataclass

from gpuact._core.dtypes import function_for, is_float
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group, operations
from gpuact._kernels.body import RowWriter, define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first
from gpuact._ops.node import Node, Scalar, full
from gpuact._ops.normalize import Softmax, SoftmaxSpans, Standardize
from gpuact._ops.pointwise import Call
from gpuact._ops.reduce import Reduce, Running, identity

# Limits on the size of the fused pointwise work, in operations. vec4 access repeats that code 4
# times in the shader, and holding the row in registers repeats it up to 16 times. Compile time
# grows faster than the size of the shader.
_OPERATIONS_FOR_VEC4 = 256
_OPERATIONS_FOR_HOLDING = 128
# For each reduction, the WGSL function that reduces floats across a subgroup.
_ACROSS_SUBGROUP = {
    "sum": "subgroupAdd",
    "prod": "subgroupMul",
    "max": "subgroup_maximum",
    "min": "subgroup_minimum",
}


@dataclass(frozen=True)
class Rows(Variant):
    """A fixed number of invocations work together on each row."""

    invocations: int
    # How many invocations share a row. With 1, the kernel needs no barrier.
    per_row: int
    # How many vec4s each invocation keeps in registers. The row must fit in `capacity` elements.
    # With 0, the row is read from memory again in each pass, such as softmax's maximum and its sum.
    held: int = 0
    # Whether to reduce with subgroup operations. This requires `per_row == invocations`.
    subgroups: bool = False

    @property
    def capacity(self) -> int:
        return 4 * self.held * self.per_row

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        shader.constants(INVOCATIONS=self.invocations, PER_ROW=self.per_row)
        shader.constants(SUBGROUPS=self.subgroups, STREAMS=not self.held)
        return _lower(shader, group, self.invocations // self.per_row, self.held, self.subgroups)


@dataclass(frozen=True)
class SubgroupRows(Variant):
    """One subgroup works on each row, and a workgroup has `rows` rows.

    The subgroup's size is not known in advance. Whatever part of the row does not fit in its
    registers is read again in each pass.
    """

    invocations: int
    rows: int
    held: int = 0

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        shader.constants(INVOCATIONS=self.invocations, PER_ROW=0, SUBGROUPS=True, STREAMS=True)
        return _lower(shader, group, self.rows, self.held, subgroups=True)


def _lower(shader: Shader, group: Group, rows: int, held: int, subgroups: bool) -> list[Launch]:
    """Generate the kernel, with `rows` rows in each workgroup."""
    anchor, prologue = group.anchor, group.prologue
    assert anchor and prologue
    length, span, outputs = _extent(anchor)
    width = 4 if _takes_vec4s(group, anchor) else 1
    # These ops output a whole row. The epilogue of the others gets one value at a time.
    rewrites = isinstance(anchor.op, Softmax | Standardize)
    writers = (
        RowWriter(shader, group, prologue, width),
        RowWriter(shader, group, group.epilogue, width if rewrites else 1),
    )
    shader.element_type(anchor.dtype)
    kernel = _kernel(shader, anchor, subgroups)
    for writer in writers:
        writer.write()
    shader.constants(ROWS=rows, WIDTH=width, HELD=held * 4 // width)
    shader.constants(PROLOGUE_STORES=bool(prologue.stores))
    shader.params.words(
        rows=anchor.inputs[0].size // length, length=length, span=span, outputs=outputs
    )
    cost = rows * span * STEP_COST * (len(group.members) + 2)
    return shader.launches(kernel, ceil_div(outputs, rows), cost)


def _extent(anchor: Node) -> tuple[int, int, int]:
    """Return the length of a row, the length of a span, and the total number of spans."""
    op = anchor.op
    assert isinstance(op, Reduce | Softmax | SoftmaxSpans | Standardize | Running)
    span = op.length if isinstance(op, Standardize | Running) else op.span or op.length
    return op.length, span, anchor.inputs[0].size // op.length * ceil_div(op.length, span)


def _has_loop(group: Group) -> bool:
    return any(isinstance(node.op, Call) and node.op.size.has_loop for node in group.members)


def _is_lighter_than(group: Group, limit: int) -> bool:
    return not _has_loop(group) and sum(map(operations, group.members)) <= limit


def _is_interleaved(anchor: Node) -> bool:
    """Whether a row's elements are strided in memory, as in a sum over an outer axis."""
    return anchor.inputs[0].view.coalesced().strides[-1:] not in ((), (1,), (0,))


def _takes_vec4s(group: Group, anchor: Node) -> bool:
    length, span, _ = _extent(anchor)
    if length % 4 or span % 4 or isinstance(anchor.op, Running) or _is_interleaved(anchor):
        return False
    return _is_lighter_than(group, _OPERATIONS_FOR_VEC4)


def _kernel(shader: Shader, anchor: Node, subgroups: bool) -> str:
    """Generate the constants and functions specific to this op, and return its template's name."""
    op = anchor.op
    if isinstance(op, SoftmaxSpans):
        return "softmax_spans.wgsl"
    if isinstance(op, Softmax):
        shader.constants(LOG=op.log, MERGES=bool(op.span))
        if op.span:
            define_reader(shader, "span_totals", anchor.inputs[1])
        return "softmax.wgsl"
    if isinstance(op, Standardize):
        shader.constants(CENTRED=op.centred)
        shader.params.number(op.eps, "eps")
        return "standardize.wgsl"
    assert isinstance(op, Reduce | Running)
    combine = function_for(op.combine, anchor.dtype)
    shader.function("reduce_pair(a: Element, b: Element) -> Element", f"{combine}(a, b)")
    if subgroups:
        signature = "combine_subgroup(pass_number: u32, total: Total) -> Total"
        shader.function(signature, f"{_ACROSS_SUBGROUP[op.name]}(total)")
    start = full((), identity(op.name, anchor.dtype), anchor.dtype).node.op
    assert isinstance(start, Scalar)
    shader.function("identity() -> Element", shader.params.scalar(start))
    return "reduce.wgsl" if isinstance(op, Reduce) else "running.wgsl"


_SERIAL = {"gpu": Rows(256, 1), "software": Rows(32, 1)}
_NARROW, _WIDE = Rows(256, 32), Rows(256, 256)
# The variants that hold a row in registers. There are only a few, so that a new row length seldom
# compiles a new shader. The last one fits the longest row that a kernel is given.
_HOLDING = (Rows(256, 8, 1), Rows(256, 32, 1), Rows(256, 64, 4), Rows(256, 256, 4))


def variants(group: Group, anchor: Node, capabilities: Capabilities) -> list[Variant]:
    serial = _SERIAL[capabilities.family]
    if isinstance(anchor.op, Running) and is_float(anchor.dtype):
        # Add floats in serial order. A parallel scan rounds differently at each position, so a
        # running sum of probabilities could decrease, which would break random sampling.
        return default_first(serial, _SERIAL.values())
    if _has_loop(group):
        # A fused op has its own loop. Spread the row over the most invocations, so that none of
        # them exceeds the cap that some drivers put on loop iterations.
        return [_WIDE]
    _, span, outputs = _extent(anchor)
    shared = _sharing_variants(group, anchor, span, capabilities)
    # If the rows are interleaved, one invocation per row already gives coalesced loads.
    is_serial = span <= 8 or (_is_interleaved(anchor) and outputs >= 2048)
    default = serial if is_serial or capabilities.family == "software" else shared[0]
    return default_first(default, [*_SERIAL.values(), *shared])


def _sharing_variants(
    group: Group, anchor: Node, span: int, capabilities: Capabilities
) -> list[Variant]:
    """The variants in which several invocations share a row. The first is the default on a GPU."""
    op = anchor.op
    plain: list[Variant] = [_NARROW, _WIDE] if span <= 512 else [_WIDE, _NARROW]
    held = 0
    if op.passes > 1 and _is_lighter_than(group, _OPERATIONS_FOR_HOLDING):
        holding = next(variant for variant in _HOLDING if span <= variant.capacity)
        plain, held = [holding, *plain], holding.held
    is_reducible = not isinstance(op, Reduce) or op.name in _ACROSS_SUBGROUP
    if not (capabilities.subgroups and is_float(anchor.dtype) and is_reducible):
        return plain
    by_subgroup = SubgroupRows(128, 4, held)
    width = 64 if span <= 1024 else 256
    by_workgroup = Rows(width, width, held, subgroups=True)
    if span <= 32 and held:
        # A row this short would leave most of a subgroup idle.
        return [*plain, by_subgroup]
    if span <= (128 if held else 512):
        return [by_subgroup, by_workgroup, *plain]
    return [by_workgroup, *([by_subgroup] if span <= 1024 else []), *plain]

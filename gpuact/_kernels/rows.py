"""The kernels of a reduction, a softmax, a norm and a running reduction."""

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

# The most operations that a kernel's fused work may have, if it is to be written out for each of
# four elements, and for each of sixteen. Compile time grows faster than a shader does.
_OPERATIONS_FOR_VEC4 = 256
_OPERATIONS_FOR_HOLDING = 128
# What reduces a subgroup's floats.
_ACROSS_SUBGROUP = {
    "sum": "subgroupAdd",
    "prod": "subgroupMul",
    "max": "subgroup_maximum",
    "min": "subgroup_minimum",
}


@dataclass(frozen=True)
class Rows(Variant):
    invocations: int
    # How many of them share a row. One needs no barrier.
    per_row: int
    # The vec4s that each keeps in registers, which must hold the row. With 0, each pass reads it.
    held: int = 0
    # Only for a row that the whole workgroup shares.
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
    """A subgroup takes a row. If it is too small to hold it, each pass reads the rest again."""

    invocations: int
    rows: int
    held: int = 0

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        shader.constants(INVOCATIONS=self.invocations, PER_ROW=0, SUBGROUPS=True, STREAMS=True)
        return _lower(shader, group, self.rows, self.held, subgroups=True)


def _lower(shader: Shader, group: Group, rows: int, held: int, subgroups: bool) -> list[Launch]:
    """`rows` are those of one workgroup."""
    anchor, prologue = group.anchor, group.prologue
    assert anchor and prologue
    length, span, outputs = _extent(anchor)
    width = 4 if _takes_vec4s(group, anchor) else 1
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
    """The length of a row, that of the spans that it is cut into, and the spans in all."""
    op = anchor.op
    assert isinstance(op, Reduce | Softmax | SoftmaxSpans | Standardize | Running)
    span = op.length if isinstance(op, Standardize | Running) else op.span or op.length
    return op.length, span, anchor.inputs[0].size // op.length * ceil_div(op.length, span)


def _has_loop(group: Group) -> bool:
    return any(isinstance(node.op, Call) and node.op.size.has_loop for node in group.members)


def _is_lighter_than(group: Group, limit: int) -> bool:
    return not _has_loop(group) and sum(map(operations, group.members)) <= limit


def _is_interleaved(anchor: Node) -> bool:
    """Whether neighbouring rows lie side by side, rather than the elements of one."""
    return anchor.inputs[0].view.coalesced().strides[-1:] not in ((), (1,), (0,))


def _takes_vec4s(group: Group, anchor: Node) -> bool:
    length, span, _ = _extent(anchor)
    if length % 4 or span % 4 or isinstance(anchor.op, Running) or _is_interleaved(anchor):
        return False
    return _is_lighter_than(group, _OPERATIONS_FOR_VEC4)


def _kernel(shader: Shader, anchor: Node, subgroups: bool) -> str:
    """Generates what only this op's kernel needs, and names its file."""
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
# Few sizes, so that few lengths compile a new shader. The last holds the longest row of a kernel.
_HOLDING = (Rows(256, 8, 1), Rows(256, 32, 1), Rows(256, 64, 4), Rows(256, 256, 4))


def variants(group: Group, anchor: Node, capabilities: Capabilities) -> list[Variant]:
    serial = _SERIAL[capabilities.family]
    if isinstance(anchor.op, Running) and is_float(anchor.dtype):
        # Only in serial order does a running sum of chances never fall, which sampling relies on.
        return default_first(serial, _SERIAL.values())
    if _has_loop(group):
        # With more of a row, one invocation would run past some drivers' cap on loop iterations.
        return [_WIDE]
    _, span, outputs = _extent(anchor)
    shared = _sharing_variants(group, anchor, span, capabilities)
    # Where neighbouring rows lie side by side, one invocation for each coalesces by itself.
    is_serial = span <= 8 or (_is_interleaved(anchor) and outputs >= 2048)
    default = serial if is_serial or capabilities.family == "software" else shared[0]
    return default_first(default, [*_SERIAL.values(), *shared])


def _sharing_variants(
    group: Group, anchor: Node, span: int, capabilities: Capabilities
) -> list[Variant]:
    """Those in which several invocations share a row, with a GPU's default first."""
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
        # Such a row would leave most of a subgroup idle.
        return [*plain, by_subgroup]
    if span <= (128 if held else 512):
        return [by_subgroup, by_workgroup, *plain]
    return [by_workgroup, *([by_subgroup] if span <= 1024 else []), *plain]

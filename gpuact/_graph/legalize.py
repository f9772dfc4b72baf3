"""Replaces each op that has no kernel, or is too large for its kernel, by smaller ops that fit.

Ops are defined at any size, but some drivers limit how long an invocation may loop. This pass runs
after autodiff, so gradients are taken of the simple, whole ops and never of the pieces.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError
from gpuact._core.launch import ceil_div, round_up
from gpuact._core.limits import MAX_DEPTH, MAX_KEYS, MAX_ROW
from gpuact._graph.rewrite import rewrite
from gpuact._ops.attention import FEW_QUERIES, TOTALS, Attention, MergeAttention
from gpuact._ops.conv import Conv, convolve_groups
from gpuact._ops.matmul import MatMul, product, transposed
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Kind, Node, Value, full, make, reshape
from gpuact._ops.normalize import Softmax, SoftmaxSpans, Standardize
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, subtract
from gpuact._ops.pool import Pool, pool
from gpuact._ops.reduce import Reduce, Running, accumulate, identity, mean, running
from gpuact._ops.window import Window

# Attention with few queries is split into parts of at least this many keys.
_KEYS_FOR_FEW_QUERIES = 256
# It has at most this many parts, unless a part would then exceed MAX_KEYS.
_PARTS_FOR_FEW_QUERIES = 64
# In a running logsumexp of equal terms, term k adds about 1 / k. Rounding would lose that in a long
# row, so rows are cut into parts of this length.
_LOGSUMEXP_PART = 256
# A long softmax row is cut into spans. Each span reads the totals of all the others, so the work
# grows as the square of their number. A row has at most this many spans.
_SOFTMAX_SPANS = 128
_SHORTEST_SOFTMAX_SPAN = 1024


def legalize(outputs: Sequence[Value]) -> list[Value]:
    """Rewrites the graph until nothing changes, as the pieces of an op may still be too large."""
    legal = list(outputs)
    while (cut := rewrite(legal, _in_pieces)) != legal:
        legal = cut
    return legal


def _in_pieces(node: Node) -> Value | None:
    if node.op.kind is Kind.COMPOSITE:
        return node.op.decompose(node)
    if node.op.kind not in (Kind.REDUCTION, Kind.CONTRACTION):
        return None
    x = node.inputs[0]
    match op := node.op:
        case Reduce(span=None) if op.length > MAX_ROW:
            return _reduce_in_parts(op, node)
        case Running("logsumexp") if op.length > _LOGSUMEXP_PART:
            return _running_in_parts(op, x, _LOGSUMEXP_PART)
        case Running() if op.length > MAX_ROW:
            return _running_in_parts(op, x, MAX_ROW)
        case Softmax(span=None) if op.length > MAX_ROW * _SOFTMAX_SPANS:
            return _softmax_by_reductions(op, x)
        case Softmax(span=None) if op.length > MAX_ROW:
            return _softmax_in_spans(op, x)
        case Standardize() if op.length > MAX_ROW:
            return _standardize_by_reductions(op, x)
        case MatMul() if x.shape[-1] > MAX_DEPTH:
            return cast(_product_in_parts(op, *node.inputs), node.dtype)
        case MatMul() if node.shape[-1] == 1 < node.shape[-2]:
            # Kernels spread columns over invocations, so a single column is computed as a row.
            sides = [transposed(side) for side in node.inputs[::-1]]
            shape = (*node.shape[:-2], 1, node.shape[-2])
            return make(MatMul(op.scales[::-1]), sides, shape, node.dtype)
        case Conv() if op.rows.taps * op.columns.taps * x.shape[2] > MAX_DEPTH:
            return _convolution_in_halves(op, *node.inputs)
        case Pool() if op.rows.taps * op.columns.taps > MAX_DEPTH:
            return _pool_by_axes(op, x)
        case Attention(part=None):
            return _attention_in_parts(op, node)
    return None


def _attention_in_parts(op: Attention, node: Node) -> Value | None:
    """Splits the keys into ranges. Each gives a partial result, and a second kernel merges them.

    With few queries, this also spreads the work: otherwise a few workgroups would each walk all the
    keys while the rest of the GPU sat idle.
    """
    items, heads, queries, group, size = node.shape
    keys, part = op.operands(node).key.shape[2], MAX_KEYS
    if queries * group <= FEW_QUERIES:
        part = min(max(_KEYS_FOR_FEW_QUERIES, ceil_div(keys, _PARTS_FOR_FEW_QUERIES)), part)
    if keys <= part:
        return None
    shape = (items, heads, ceil_div(keys, part), queries, group, size + TOTALS)
    partial = make(replace(op, part=part), node.inputs, shape, FLOAT32)
    return make(MergeAttention(), (partial,), node.shape, FLOAT32)


def _reduce_in_parts(op: Reduce, node: Node) -> Value:
    shape = (ceil_div(op.length, MAX_ROW), node.size)
    parts = make(Reduce(op.name, op.length, MAX_ROW), node.inputs, shape, node.dtype)
    return accumulate(op.name, parts, (0,))


def _running_in_parts(op: Running, x: Value, part: int) -> Value:
    """Takes running totals within each part, then adds to each the total of the parts before it."""
    lead, axis, parts = x.shape[:-1], x.ndim - 1, ceil_div(op.length, part)
    padded = concatenate([x, full((*lead, parts * part - op.length), 0, x.dtype)], axis)
    within = running(op.name, reshape(padded, (*lead, parts, part)), axis + 1)
    ends = within.select(axis + 1, part - 1).narrow(axis, 0, parts - 1)
    nothing = full((*lead, 1), identity(op.name, within.dtype), within.dtype)
    before = concatenate([nothing, running(op.name, ends, axis)], axis)
    whole = apply(op.combine, within, reshape(before, (*lead, parts, 1)))
    return reshape(whole, (*lead, parts * part)).narrow(axis, 0, op.length)


def _softmax_in_spans(op: Softmax, rows: Value) -> Value:
    span = round_up(ceil_div(op.length, _SOFTMAX_SPANS), _SHORTEST_SOFTMAX_SPAN)
    shape = (ceil_div(op.length, span), rows.size // op.length, 3)
    totals = make(SoftmaxSpans(op.length, span), (rows,), shape, FLOAT32)
    return make(replace(op, span=span), (rows, totals), rows.shape, FLOAT32)


def _softmax_by_reductions(op: Softmax, rows: Value) -> Value:
    last = (rows.ndim - 1,)
    shifted = subtract(rows, accumulate("max", rows, last, True))
    powers = apply("exp", shifted)
    total = accumulate("sum", powers, last, True)
    return subtract(shifted, apply("log", total)) if op.log else divide(powers, total)


def _standardize_by_reductions(op: Standardize, rows: Value) -> Value:
    last = (rows.ndim - 1,)
    deviation = cast(rows, FLOAT32)
    if op.centred:
        # Subtract the first element before averaging. A constant row then gives exact zeros, and
        # a large mean does not swamp the deviations.
        first = deviation.narrow(rows.ndim - 1, 0, 1)
        rough = subtract(deviation, add(first, mean(subtract(deviation, first), last, True)))
        deviation = subtract(rough, mean(rough, last, True))
    variance = mean(multiply(deviation, deviation), last, True)
    return divide(deviation, apply("sqrt", add(variance, op.eps)))


def _product_in_parts(op: MatMul, a: Value, b: Value) -> Value:
    """Split-K: cuts the summed axis into parts, multiplies them as a batch, then adds them."""
    parts, rest = divmod(a.shape[-1], MAX_DEPTH)
    whole = parts * MAX_DEPTH

    def stacked(x: Value) -> Value:
        """Reshapes (…, K, N) to (…, parts, MAX_DEPTH, N), without the rows left over."""
        head = x.narrow(x.ndim - 2, 0, whole)
        return reshape(head, (*x.shape[:-2], parts, MAX_DEPTH, x.shape[-1]))

    partial = product(transposed(stacked(transposed(a))), stacked(b), op)
    total = accumulate("sum", partial, (partial.ndim - 3,))
    if not rest:
        return total
    tails = a.narrow(a.ndim - 1, whole, rest), b.narrow(b.ndim - 2, whole, rest)
    return add(total, product(*tails, op))


def _convolution_in_halves(op: Conv, x: Value, weight: Value) -> Value:
    """Adds two convolutions, each over half of the weight's channels, rows or columns."""
    axis = max((2, 3, 4), key=weight.shape.__getitem__)
    half = weight.shape[axis] // 2
    halves = (
        convolve_groups(
            x.narrow(2, first, count) if axis == 2 else x,
            weight.narrow(axis, first, count),
            op.rows.part(first, count) if axis == 3 else op.rows,
            op.columns.part(first, count) if axis == 4 else op.columns,
        )
        for first, count in ((0, half), (half, weight.shape[axis] - half))
    )
    return add(*halves)


def _pool_by_axes(op: Pool, x: Value) -> Value:
    longest = max(op.rows.taps, op.columns.taps)
    if longest > MAX_DEPTH:
        raise LimitError(
            f"{op.label}: a window may have {MAX_DEPTH:,} taps along an axis, not {longest:,}. "
            "Pool twice, with smaller windows."
        )
    across = pool(x, Pool(op.name, Window(1), op.columns, op.padding_counts))
    return pool(across, Pool(op.name, op.rows, Window(1), op.padding_counts))

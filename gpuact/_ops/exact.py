"""Exact matrix products and convolutions of 8-bit integers, computed by the float kernels.

float32 holds every integer up to 2²⁴. So a sum of integer products is exact, in any order, as long
as no partial sum can exceed 2²⁴. For a constant weight, the host computes a bound on the partial
sums, and nearly every real layer turns out to fit in one kernel. A sum that does not fit is split
into parts, which are added as integers.

The operands come from `codes.centred`: they are 8-bit codes minus their zero points, as floats.
"""

import math
import weakref
from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import INT32, Array
from gpuact._core.launch import ceil_div
from gpuact._ops.codes import Quantized, as_quantized, centred, is_the_same_along, whole_as_integer
from gpuact._ops.constant import PART_BYTES, Constant
from gpuact._ops.conv_nd import convolve_nd
from gpuact._ops.matmul import as_matrices, product, transposed, without_added_axes
from gpuact._ops.node import Scalar, Value, reshape
from gpuact._ops.pointwise import add, cast, multiply
from gpuact._ops.reduce import accumulate
from gpuact._ops.window import Window

# The largest magnitude of an 8-bit code minus its zero point.
_WIDEST = 255
# A weight's *reach* bounds its partial sums (see `_reach`). Up to this reach, they are exact.
_MAX_REACH = 2**24 // _WIDEST
# A sum of this many products is exact for any codes, since 256 · 255² < 2²⁴.
_SAFE_DEPTH = 256
# The most partial sums that one kernel stores for a second kernel to add up.
_MAX_PARTIAL_SUMS = 2**22
# How many views of one weight have their reach cached.
_MAX_VIEWS = 256

# The cached reaches of each weight. All of a model's plans share them while the weight is alive.
_reaches: weakref.WeakKeyDictionary[Constant, BoundedCache[int]] = weakref.WeakKeyDictionary()


def integer_product(a: Value, b: Value) -> Value:
    """Returns the exact product of two centred operands as int32. Ranks follow `np.matmul`."""
    left, right = as_matrices("matmul", a, b)
    return without_added_axes(_product(left, right), a, b)


def scaled_product(a: Quantized, b: Quantized) -> Value:
    """Returns the exact integer product times both scales, as float32.

    The scale of `a` may vary by row, and the scale of `b` by column.
    """
    sums = centred(integer_product(a.centred(), b.centred()), None)
    return multiply(sums, multiply(a.scale, b.scale))


def integer_convolution(x: Value, weight: Value, windows: Sequence[Window], groups: int) -> Value:
    """Returns the exact `convolve_nd` of two centred operands, as int32.

    If the sums could be inexact, it halves the filter along its longest axis and recurses.
    """
    reach = 0 if math.prod(weight.shape[1:]) <= _SAFE_DEPTH else _reach(weight, 1)
    if reach is not None and reach <= _MAX_REACH:
        return _as_integer(convolve_nd(x, weight, windows, groups))
    axis = max(range(1, weight.ndim), key=weight.shape.__getitem__)
    half, halves = weight.shape[axis] // 2, []
    for first, count in ((0, half), (half, weight.shape[axis] - half)):
        images = _channels(x, groups, first, count) if axis == 1 else x
        parts = [w.part(first, count) if n == axis else w for n, w in enumerate(windows, 2)]
        halves.append(integer_convolution(images, weight.narrow(axis, first, count), parts, groups))
    return add(*halves)


def _as_integer(sums: Value) -> Value:
    return whole_as_integer(sums, INT32)


def _channels(x: Value, groups: int, first: int, count: int) -> Value:
    """Selects `count` channels from each group, starting at the group's channel `first`."""
    batch, channels, *plane = x.shape
    grouped = reshape(x, (batch, groups, channels // groups, *plane))
    return reshape(grouped.narrow(2, first, count), (batch, groups * count, *plane))


def _product(a: Value, b: Value) -> Value:
    depth = a.shape[-1]
    if depth <= _SAFE_DEPTH:
        return _as_integer(product(a, b))
    reach = _reach(transposed(b), b.ndim - 1)
    reach = _reach(a, a.ndim - 1) if reach is None else reach
    if reach is None:
        return _product_in_safe_parts(a, b)
    if reach <= _MAX_REACH:
        return _as_integer(product(a, b))
    halves = ((0, depth // 2), (depth // 2, depth - depth // 2))
    return add(*(_product(*_part(a, b, *half)) for half in halves))


def _part(a: Value, b: Value, first: int, count: int) -> tuple[Value, Value]:
    return a.narrow(a.ndim - 1, first, count), b.narrow(b.ndim - 2, first, count)


def _product_in_safe_parts(a: Value, b: Value) -> Value:
    """Multiplies operands that have no known bound, by split-K into parts of _SAFE_DEPTH.

    The parts form an extra batch axis. One product has as many parts as _MAX_PARTIAL_SUMS allows.
    """
    depth, rank = a.shape[-1], max(a.ndim, b.ndim)
    whole = depth - depth % _SAFE_DEPTH
    tail = product(*_part(a, b, whole, depth - whole))
    step = _SAFE_DEPTH * max(_MAX_PARTIAL_SUMS // max(tail.size, 1), 1)
    totals = [_as_integer(tail)] if whole < depth else []
    for first in range(0, whole, step):
        left, right = _part(a, b, first, min(step, whole - first))
        sums = _as_integer(product(transposed(_stacked(transposed(left))), _stacked(right)))
        totals.append(cast(accumulate("sum", sums, (rank - 2,)), INT32))
    return reduce(add, totals)


def _stacked(x: Value) -> Value:
    *batch, depth, columns = x.shape
    return reshape(x, (*batch, depth // _SAFE_DEPTH, _SAFE_DEPTH, columns))


def _reach(x: Value, first_summed: int) -> int | None:
    """Returns the *reach* of a constant weight, or None if `x` is not such a weight.

    A row is the elements on the axes from `first_summed` on. Add up a row's positive elements, and
    separately the magnitudes of its negative ones. The reach is the largest such total in any row.

    The other operand's values lie in a range of width _WIDEST that includes zero. So no partial sum
    of the product can exceed reach · _WIDEST in magnitude.
    """
    found = as_quantized(x) if x.size else None
    if not (found and found.zero_point and isinstance(weight := found.codes.node.op, Constant)):
        return None
    codes, zero_point = found.codes, found.zero_point
    is_known = isinstance(zero_point.node.op, Constant | Scalar)
    if not (is_known and is_the_same_along(zero_point, range(first_summed, x.ndim))):
        return None
    known = _reaches.setdefault(weight, BoundedCache(_MAX_VIEWS))
    key = (codes.view, first_summed, zero_point.node.op, zero_point.view)
    return known.get_or_make(key, lambda: _largest_one_sided_sum(codes, zero_point, first_summed))


def _largest_one_sided_sum(codes: Value, zero_point: Value, first_summed: int) -> int:
    depth = math.prod(codes.shape[first_summed:])
    lines = _elements(codes).reshape(-1, depth)
    # Each row of the weight has one zero point.
    by_line = zero_point.view.axes(0, first_summed, zero_point.view.offset)
    zeros = _elements(Value(zero_point.node, by_line)).reshape(-1, 1)
    step, largest = ceil_div(PART_BYTES, depth), 0
    for first in range(0, len(lines), step):
        part = lines[first : first + step].astype(np.int16) - zeros[first : first + step]
        # If the positive elements add up to P and the negative ones to −N, then
        # 2 · max(P, N) = (P + N) + |P − N|.
        doubled = np.abs(part).sum(1, np.int64) + np.abs(part.sum(1, np.int64))
        largest = max(largest, int(doubled.max()) // 2)
    return largest


def _elements(leaf: Value) -> Array:
    return leaf.view.of(np.ascontiguousarray(leaf.node.op.on_host(leaf.node), leaf.dtype))

"""Exact products and convolutions of 8-bit codes, on the kernels for floats.

float32 holds every whole number up to 2²⁴, so a sum of products of codes is exact, in any order, if
no part of it can pass that. For a weight, the host works out how far its sums can reach, and nearly
every real layer then takes one kernel. A deeper sum is cut into parts, which are added as integers.
"""

import math
import weakref
from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np

from gpuact._core.dtypes import INT32
from gpuact._core.launch import ceil_div
from gpuact._core.view import View
from gpuact._ops.codes import Centre, Quantized, centred, code_range, known_elements
from gpuact._ops.constant import PART_BYTES, Constant
from gpuact._ops.conv_nd import convolve_nd
from gpuact._ops.matmul import as_matrices, product, transposed, without_added_axes
from gpuact._ops.node import Value, reshape
from gpuact._ops.pointwise import Call, add, cast, multiply, pointwise
from gpuact._ops.reduce import accumulate
from gpuact._ops.window import Window

_WIDEST = 255
# How large the weights of one sum may be in all, when each meets a code that is _WIDEST from zero.
_MAX_REACH = 2**24 // _WIDEST
# Any codes at all can be summed to this depth.
_SAFE_DEPTH = 256
# Partial sums up to this many are computed by one kernel, and then added up by another.
_MAX_PARTIAL_SUMS = 2**22
_AS_INTEGER = Call("cast", "whole_as_int")

# A model's plans share what was worked out about its weights, for as long as those live.
_reaches: weakref.WeakKeyDictionary[Constant, dict[Hashable, int]] = weakref.WeakKeyDictionary()


def integer_product(a: Value, b: Value) -> Value:
    """The product of two `centred` 8-bit operands, as int32, with NumPy's rules for ranks."""
    left, right = as_matrices("matmul", a, b)
    return without_added_axes(_product(left, right), a, b)


def scaled_product(a: Quantized, b: Quantized) -> Value:
    """The exact product times both scales, as float32. Those may vary by row and by column."""
    sums = centred(integer_product(a.centred(), b.centred()), None)
    return multiply(sums, multiply(a.scale, b.scale))


def integer_convolution(x: Value, weight: Value, windows: Sequence[Window], groups: int) -> Value:
    """As `convolve_nd`, for two `centred` 8-bit operands, and as int32."""
    if _is_exact(math.prod(weight.shape[1:]), _reach(weight, 1)):
        return _as_integer(convolve_nd(x, weight, windows, groups))
    axis = max(range(1, weight.ndim), key=weight.shape.__getitem__)
    half, halves = weight.shape[axis] // 2, []
    for first, count in ((0, half), (half, weight.shape[axis] - half)):
        images = _channels(x, groups, first, count) if axis == 1 else x
        parts = [w.part(first, count) if n == axis else w for n, w in enumerate(windows, 2)]
        halves.append(integer_convolution(images, weight.narrow(axis, first, count), parts, groups))
    return add(*halves)


def loaded_zero_point(codes: Value, zero_point: Value) -> tuple[int, int]:
    """The one zero point that a kernel subtracts from a weight, and how far off its own can be."""
    known = known_elements(zero_point)
    ends = np.array(code_range(codes.dtype)) if known is None else known.astype(np.int64)
    lowest, highest = int(ends.min()), int(ends.max())
    middle = (lowest + highest + 1) // 2
    return middle, middle - lowest


def _as_integer(sums: Value) -> Value:
    return pointwise(_AS_INTEGER, (sums,), INT32)


def _channels(x: Value, groups: int, first: int, count: int) -> Value:
    """Those channels of each group."""
    batch, channels, *plane = x.shape
    grouped = reshape(x, (batch, groups, channels // groups, *plane))
    return reshape(grouped.narrow(2, first, count), (batch, groups * count, *plane))


def _product(a: Value, b: Value) -> Value:
    depth = a.shape[-1]
    reaches = [_reach(side, side.ndim - 1) for side in (a, transposed(b))]
    reach = max((found for found in reaches if found is not None), default=None)
    if _is_exact(depth, reach):
        return _as_integer(product(a, b))
    if reach is None:
        return _product_in_safe_parts(a, b)
    halves = ((0, depth // 2), (depth // 2, depth - depth // 2))
    return add(*(_product(*_part(a, b, *half)) for half in halves))


def _part(a: Value, b: Value, first: int, count: int) -> tuple[Value, Value]:
    return a.narrow(a.ndim - 1, first, count), b.narrow(b.ndim - 2, first, count)


def _product_in_safe_parts(a: Value, b: Value) -> Value:
    """Split-K: as many parts as memory allows at a time become one more batch axis."""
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


def _is_exact(depth: int, reach: int | None) -> bool:
    return (depth * _WIDEST if reach is None else reach) <= _MAX_REACH


def _reach(x: Value, first_summed: int) -> int | None:
    """For a weight: a bound on each part of its sums, over _WIDEST. None for anything else.

    The other side's codes lie in a range of _WIDEST that includes zero. So a sum is largest where
    they meet only the weight's positive elements, or only its negative ones.
    """
    if not isinstance(x.node.op, Centre) or x.size == 0:
        return None
    codes, zero_point = x.node.inputs
    view = x.view.through(codes.view)
    if not (isinstance(codes.node.op, Constant) and view and view.shape == x.shape):
        return None
    loaded, off = loaded_zero_point(codes, zero_point)
    known, key = _reaches.setdefault(codes.node.op, {}), (view, first_summed, loaded)
    if key not in known:
        known[key] = _largest_one_sided_sum(codes.node.op, view, first_summed, loaded)
    return known[key] + off * math.prod(x.shape[first_summed:])


def _largest_one_sided_sum(weight: Constant, view: View, first_summed: int, zero: int) -> int:
    depth = math.prod(view.shape[first_summed:])
    lines = view.of(np.ascontiguousarray(weight.elements())).reshape(-1, depth)
    step, largest = ceil_div(PART_BYTES, depth), 0
    for first in range(0, len(lines), step):
        part = lines[first : first + step].astype(np.int16) - np.int16(zero)
        # The larger of the positive and the negative side is half of this.
        doubled = np.abs(part).sum(1, np.int64) + np.abs(part.sum(1, np.int64))
        largest = max(largest, int(doubled.max()) // 2)
    return largest

"""NonZero, Compress and Unique, whose output sizes depend on the data."""

import math

import numpy as np

from gpuact._core.dtypes import INT64
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Later, Site, operator
from gpuact._ops.constant import constant
from gpuact._ops.movement import take
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import apply, cast
from gpuact._ops.select import compact, distinct_rows


def _kept(site: Site, keep: Value) -> tuple[Value, Value]:
    """Returns the positions at which `keep` is not zero, and their count, like `compact`.

    A constant mask is evaluated on the host, so that no run has to read the count back.
    """
    known = site.knowledge.peek(keep)
    if known is None:
        return compact(keep)
    positions = np.flatnonzero(known)
    return constant(positions), full((), positions.size, INT64)


@operator("NonZero")
def non_zero(site: Site, x: Value) -> Later:
    # ONNX Runtime treats a scalar as a vector of one element.
    shape = x.shape or (1,)

    def coordinates(site: Site, positions: Value, count: Value) -> Value:
        flat = cast(positions.narrow(0, 0, site.count(count)), INT64)
        if len(shape) == 1 or flat.size == 0:
            return flat.expand((len(shape), flat.size))
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        steps, sizes = (constant(np.array(each, INT64)[:, None]) for each in (strides, shape))
        return apply("remainder", apply("divide", flat, steps), sizes)

    return Later(coordinates, *_kept(site, reshape(x, (x.size,))))


@operator("Compress")
def compress(site: Site, x: Value, condition: Value) -> Later:
    require(condition.ndim == 1, f"its condition has shape {condition.shape}, but must be 1-D.")
    if site.get("axis") is None:
        x, axis = reshape(x, (x.size,)), 0
    else:
        axis = site.axis(x)

    def kept(site: Site, x: Value, positions: Value, count: Value) -> Value:
        return take(x, positions.narrow(0, 0, site.count(count)), axis)

    return Later(kept, x, *_kept(site, condition.narrow(0, 0, min(condition.size, x.shape[axis]))))


@operator("Unique")
def unique(site: Site, x: Value) -> Later:
    if site.get("axis") is None:
        x, axis = reshape(x, (x.size,)), 0
    else:
        axis = site.axis(x)

    def trimmed(site: Site, x: Value, *found: Value) -> list[Value]:
        firsts, counts, inverse, count = (cast(each, INT64) for each in found)
        size = site.count(count)
        firsts, counts = firsts.narrow(0, 0, size), counts.narrow(0, 0, size)
        return [take(x, firsts, axis), firsts, inverse, counts]

    length = x.shape[axis]
    if length == 0:
        return Later(trimmed, x, *[full((0,), 0, INT64)] * 3, full((), 0, INT64))
    rows = x.permute((axis, *(other for other in range(x.ndim) if other != axis)))
    # Empty rows are all equal, so a column of zeros can stand in for them.
    matrix = reshape(rows, (length, x.size // length)) if x.size else full((length, 1), 0, INT64)
    return Later(trimmed, x, *distinct_rows(matrix, bool(site.get("sorted"))))

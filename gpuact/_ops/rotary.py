"""Rotary position embedding, built from pointwise ops so that it fuses with its neighbours."""

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ShapeError
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Value, along, arange, reshape
from gpuact._ops.pointwise import add, cast, multiply, where


def rotate(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Rotates pairs of elements on the last axis, each by its own angle. Returns float32.

    `cos` and `sin` broadcast to `x`, except that their last axis has one element per pair. With n
    pairs, only the first 2n elements are rotated, and the rest are copied. Pair i is the elements
    (2i, 2i + 1) if `interleaved`, or else (i, n + i).
    """
    pairs, last = cos.shape[-1], x.ndim - 1
    if cos.shape != sin.shape or 2 * pairs > x.shape[-1]:
        raise ShapeError(
            f"rotary embedding: cosines {cos.shape} and sines {sin.shape} do not fit heads of "
            f"{x.shape[-1]}. They must have the same shape, with a last axis of at most half the "
            "head size."
        )
    split, axis = ((pairs, 2), last + 1) if interleaved else ((2, pairs), last)
    paired = reshape(x.narrow(last, 0, 2 * pairs), (*x.shape[:-1], *split))
    each = (pairs, 1) if interleaved else (1, pairs)
    cos, sin = (reshape(cast(table, FLOAT32), (*table.shape[:-1], *each)) for table in (cos, sin))
    signs = where(along(arange(2), axis, paired.ndim), 1.0, -1.0)
    partners = paired.narrow(axis, 1, 2, -1)
    turned = add(multiply(paired, cos), multiply(partners, multiply(sin, signs)))
    turned = reshape(turned, (*x.shape[:-1], 2 * pairs))
    rest = x.shape[-1] - 2 * pairs
    return concatenate([turned, x.narrow(last, 2 * pairs, rest)], last) if rest else turned

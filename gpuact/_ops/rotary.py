"""Rotary position embedding, as pointwise work that fuses with what is around it."""

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ShapeError
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Value, along, arange, reshape
from gpuact._ops.pointwise import add, cast, multiply, where


def rotate(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns pairs of elements of the last axis, each by its own angle. Gives float32.

    `cos` and `sin` broadcast to `x`, but their last axis has one element for each pair. A pair is
    two neighbours if `interleaved`, and else one element from each half. The rest of `x` is kept.
    """
    pairs, last = cos.shape[-1], x.ndim - 1
    if cos.shape != sin.shape or 2 * pairs > x.shape[-1]:
        raise ShapeError(
            f"rotary embedding: cosines {cos.shape} and sines {sin.shape} do not fit heads of "
            f"{x.shape[-1]}. Each needs one number for a pair of elements."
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

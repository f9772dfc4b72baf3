"""Quantises a float matrix to 4-bit or 8-bit codes, in the layout of `packed.py`."""

from gpuact._core.dtypes import FLOAT32, INT64, UINT8, UINT32
from gpuact._core.launch import round_up
from gpuact._ops.node import Value, along, arange, copy, full, reshape
from gpuact._ops.packed import PANEL, Packing
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import Call, add, apply, cast, divide, multiply, pointwise, where
from gpuact._ops.reduce import accumulate


def quantize(weight: Value, packing: Packing) -> tuple[Value, Value, Value]:
    """Returns the codes, the scales and the zero points for a matrix.

    The codes of a block cover its range of values, extended to include zero so that zero stays
    exact. Each element's error is at most half the scale. A block that holds NaN or an infinity
    dequantises to NaN.
    """
    (rows, depth), (bits, block_size) = weight.shape, packing
    margins = {0: (0, round_up(rows, PANEL) - rows), 1: (0, round_up(depth, block_size) - depth)}
    padded = cast(pad(weight, margins, full((), 0, weight.dtype)), FLOAT32)
    rows, depth = padded.shape
    blocks = reshape(padded, (rows, depth // block_size, block_size))
    last_code = 2**bits - 1
    # The scale is (max − min) / last_code. Divide before subtracting, or it could overflow.
    above = divide(apply("maximum", accumulate("max", blocks, (2,)), 0), last_code)
    below = divide(apply("minimum", accumulate("min", blocks, (2,)), 0), -last_code)
    scales = add(above, below)
    steps = where(apply("equal", scales, 0), 1, scales)
    zero_points = apply("round", multiply(divide(below, steps), last_code))
    codes = add(apply("round", divide(blocks, along(steps, 0, 3))), along(zero_points, 0, 3))
    codes = cast(apply("clip", codes, min=0, max=last_code), INT64)
    # Turn an infinite scale into NaN: scale − scale is NaN for an infinity, and otherwise 0.
    scales = add(scales, apply("subtract", scales, scales))
    arrays = (_as_words(reshape(codes, (rows, depth)), bits), scales, cast(zero_points, UINT8))
    codes, scales, zero_points = map(_in_panels, arrays)
    return codes, scales, zero_points


def _as_words(codes: Value, bits: int) -> Value:
    (rows, depth), per_word = codes.shape, 32 // bits
    grouped = reshape(codes, (rows, depth // per_word, per_word))
    fields = (grouped, multiply(arange(per_word), bits), full((), bits, INT64))
    return cast(
        accumulate("sum", pointwise(Call("pack", "as_bit_field"), fields, INT64), (2,)), UINT32
    )


def _in_panels(array: Value) -> Value:
    rows, length = array.shape
    return copy(reshape(array, (rows // PANEL, PANEL, length)).permute((0, 2, 1)))

"""Decoders for GGML's quantised block formats, as ONNX's DequantizePacked defines them.

Each decoder takes a matrix of bytes with one row per block, and returns a matrix of floats with one
row per block.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT16, FLOAT32, INT32, INT64
from gpuact._ops.constant import constant
from gpuact._ops.movement import concatenate, repeat, take
from gpuact._ops.node import Value, along, arange, full, reshape
from gpuact._ops.pointwise import Call, add, apply, bit_cast, cast, multiply, pointwise, subtract

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# The values of float4_e2m1, doubled so that they are integers. `_mxfp4` halves the scale to match.
_FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _fields(blocks: Value, first: int, count: int, bits: int, run: int = 1) -> Value:
    """Unpacks `count` bytes of each block, from byte `first` on, into fields of `bits` bits.

    The bytes are taken `run` at a time. Each run gives the lowest field of all its bytes, then the
    next field of all its bytes, and so on. Returns float32.
    """
    runs = reshape(blocks.narrow(1, first, count), (blocks.shape[0], count // run, 1, run))
    places = along(multiply(arange(8 // bits), bits), 0, 2)
    codes = pointwise(Call("unpack", "bit_field"), (runs, places, full((), bits, INT64)), FLOAT32)
    return reshape(codes, (blocks.shape[0], count * 8 // bits))


def _signed_bytes(blocks: Value, first: int, count: int) -> Value:
    return cast(cast(blocks.narrow(1, first, count), np.dtype("int8")), FLOAT32)


def _half(blocks: Value, first: int) -> Value:
    """Reads the little-endian float16 at byte `first` of each block, as float32."""
    low, high = (cast(blocks.narrow(1, first + n, 1), np.dtype("uint16")) for n in (0, 1))
    return cast(bit_cast(add(low, multiply(high, 256)), FLOAT16), FLOAT32)


def _joined(low: Value, high: Value, low_bits: int = 4) -> Value:
    """Combines the low and the high bits of numbers that are stored in two places."""
    return add(low, multiply(high, 2**low_bits))


def _levels(levels: tuple[int, ...], codes: Value) -> Value:
    return take(constant(np.array(levels, FLOAT32)), cast(codes, INT32), 0)


def _scaled(codes: Value, scales: Value, minimums: Value | None = None) -> Value:
    """Returns codes · scale − minimum. A block is cut into equal parts, one for each scale."""
    share = codes.shape[1] // scales.shape[1]
    y = multiply(codes, repeat(scales, 1, share, each=True))
    return subtract(y, repeat(minimums, 1, share, each=True)) if minimums else y


def _small_block(blocks: Value, bits: int, has_offset: bool) -> Value:
    """Decodes q4_0, q4_1, q5_0 and q5_1, the formats with 32 codes of 4 or 5 bits in a block."""
    first = 4 if has_offset else 2
    codes = _fields(blocks, blocks.shape[1] - 16, 16, 4, run=16)
    if bits == 5:
        codes = _joined(codes, _fields(blocks, first, 4, 1))
    if has_offset:
        return add(multiply(codes, _half(blocks, 0)), _half(blocks, 2))
    return multiply(subtract(codes, 2 ** (bits - 1)), _half(blocks, 0))


def _q8(blocks: Value) -> Value:
    return multiply(_signed_bytes(blocks, blocks.shape[1] - 32, 32), _half(blocks, 0))


def _q2_k(blocks: Value) -> Value:
    both = _fields(blocks, 0, 16, 4, run=16)
    scales = multiply(both.narrow(1, 0, 16), _half(blocks, 80))
    minimums = multiply(both.narrow(1, 16, 16), _half(blocks, 82))
    return _scaled(_fields(blocks, 16, 64, 2, run=32), scales, minimums)


def _q3_k(blocks: Value) -> Value:
    codes = _joined(_fields(blocks, 32, 64, 2, run=32), _fields(blocks, 0, 32, 1, run=32), 2)
    scales = _joined(_fields(blocks, 96, 8, 4, run=8), _fields(blocks, 104, 4, 2, run=4))
    return _scaled(subtract(codes, 4), multiply(subtract(scales, 32), _half(blocks, 108)))


def _q4_or_q5_k(blocks: Value, bits: int) -> Value:
    def six_bit_numbers(which: int) -> Value:
        """Decodes a block's eight 6-bit scales (`which` is 0) or minimums (`which` is 1).

        The first four are the low 6 bits of four bytes. Each of the other four has its low 4 bits
        in a separate nibble, and its high 2 bits at the top of one of those bytes.
        """
        own = blocks.narrow(1, 4 + 4 * which, 4)
        nibbles = _fields(blocks, 12, 4, 4, run=4).narrow(1, 4 * which, 4)
        later = _joined(nibbles, apply("shift_right", own, 6))
        numbers = concatenate([cast(apply("bitwise_and", own, 63), FLOAT32), later], 1)
        return multiply(numbers, _half(blocks, 2 * which))

    codes = _fields(blocks, blocks.shape[1] - 128, 128, 4, run=32)
    if bits == 5:
        codes = _joined(codes, _fields(blocks, 16, 32, 1, run=32))
    return _scaled(codes, six_bit_numbers(0), six_bit_numbers(1))


def _q6_k(blocks: Value) -> Value:
    codes = _joined(_fields(blocks, 0, 128, 4, run=64), _fields(blocks, 128, 64, 2, run=32))
    scales = multiply(_signed_bytes(blocks, 192, 16), _half(blocks, 208))
    return _scaled(subtract(codes, 32), scales)


def _iq4_nl(blocks: Value) -> Value:
    return multiply(_levels(_IQ4_LEVELS, _fields(blocks, 2, 16, 4, run=16)), _half(blocks, 0))


def _iq4_xs(blocks: Value) -> Value:
    scales = subtract(_joined(_fields(blocks, 4, 4, 4), _fields(blocks, 2, 2, 2)), 32)
    codes = _levels(_IQ4_LEVELS, _fields(blocks, 8, 128, 4, run=16))
    return _scaled(codes, multiply(scales, _half(blocks, 0)))


def _mxfp4(blocks: Value) -> Value:
    """Decodes MXFP4. The first byte, e, gives the scale 2^(e − 128), or 0 if that is subnormal."""
    exponent = apply("maximum", subtract(cast(blocks.narrow(1, 0, 1), INT32), 1), 0)
    scale = bit_cast(apply("shift_left", exponent, 23), FLOAT32)
    return multiply(_levels(_FP4_LEVELS, _fields(blocks, 1, 16, 4, run=16)), scale)


class BlockFormat(NamedTuple):
    elements: int
    nbytes: int
    decode: Callable[[Value], Value]


BLOCK_FORMATS = {
    "q4_0": BlockFormat(32, 18, partial(_small_block, bits=4, has_offset=False)),
    "q4_1": BlockFormat(32, 20, partial(_small_block, bits=4, has_offset=True)),
    "q5_0": BlockFormat(32, 22, partial(_small_block, bits=5, has_offset=False)),
    "q5_1": BlockFormat(32, 24, partial(_small_block, bits=5, has_offset=True)),
    "q8_0": BlockFormat(32, 34, _q8),
    "q8_1": BlockFormat(32, 36, _q8),
    "q2_k": BlockFormat(256, 84, _q2_k),
    "q3_k": BlockFormat(256, 110, _q3_k),
    "q4_k": BlockFormat(256, 144, partial(_q4_or_q5_k, bits=4)),
    "q5_k": BlockFormat(256, 176, partial(_q4_or_q5_k, bits=5)),
    "q6_k": BlockFormat(256, 210, _q6_k),
    "iq4_nl": BlockFormat(32, 18, _iq4_nl),
    "iq4_xs": BlockFormat(256, 136, _iq4_xs),
    "mxfp4": BlockFormat(32, 17, _mxfp4),
}

"""Quantizes a matrix to the block format that MatMulNBits and GatherBlockQuantized read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK_SIZE = 32
# The number of weights to quantize at a time. It is small enough to stay in the CPU's cache.
_STEP = 1 << 16
# For each bit width, the fractions of a block's range to try covering. A fraction below 1 clips the
# block's extremes, but gives its other weights finer steps.
_RANGES = {4: (1.0, 0.95, 0.9, 0.85), 8: (1.0,)}


class Quantized(NamedTuple):
    """A quantized matrix, in which each weight is (code - zero point) * scale.

    Each array has one row for each row of the matrix.
    """

    codes: NDArray[np.uint8]
    scales: NDArray[np.float32]
    zero_points: NDArray[np.uint8]


def quantize(matrix: NDArray[Any], bits: int) -> Quantized:
    """Quantizes `matrix` to 4 or 8 bits. Its row length must be a multiple of BLOCK_SIZE."""
    flat = matrix.reshape(-1)
    parts = [_round(flat[start : start + _STEP], bits) for start in range(0, flat.size, _STEP)]
    codes, scales, zeros = (np.concatenate(part).reshape(len(matrix), -1) for part in zip(*parts))
    return Quantized(_pack(codes, bits), scales, _pack(zeros, bits))


def _round(weights: NDArray[Any], bits: int) -> tuple[NDArray[Any], ...]:
    """Returns codes, scales and zero points. Each block gets the best of a few candidate scales."""
    # Put each block in a column. NumPy reduces across rows much faster than along short rows.
    blocks = weights.reshape(-1, BLOCK_SIZE).T.astype(np.float32, order="C")
    top = 2**bits - 1
    low, high = blocks.min(0, initial=0), blocks.max(0, initial=0)
    span = np.where(high > low, high - low, 1)
    zeros = np.rint(-low / span * top)

    def steps(scales: NDArray[Any]) -> Any:
        return np.clip(np.rint(blocks / scales), -zeros, top - zeros)

    best, least = span / top, np.full_like(span, np.inf)
    for share in _RANGES[bits]:
        rounded = steps(span * (share / top))
        # The scale that fits these codes best, by least squares.
        scales = (rounded * blocks).sum(0) / np.maximum((rounded * rounded).sum(0), 1)
        errors = np.square(rounded * scales - blocks).sum(0)
        better = (errors < least) & (scales > 0)
        best, least = np.where(better, scales, best), np.where(better, errors, least)
    return (steps(best) + zeros).T.astype(np.uint8, order="C"), best, zeros.astype(np.uint8)


def _pack(codes: NDArray[Any], bits: int) -> NDArray[Any]:
    """Packs 4-bit codes two to a byte, the first in the low half. Each row starts on a new byte."""
    if bits == 8:
        return codes
    packed = codes[:, ::2].copy()
    packed[:, : codes.shape[1] // 2] |= codes[:, 1::2] << 4
    return packed

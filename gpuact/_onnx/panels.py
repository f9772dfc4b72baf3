"""Converts a model's weight matrices to the packed layout that `_ops/packed.py` describes.

That layout interleaves rows in panels of 32. A matrix is converted a few panels at a time, to limit
the memory that the host needs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import FORMATS, UINT8, UINT32, Array, DType, is_float, shares_bytes
from gpuact._core.launch import ceil_div, round_up
from gpuact._graph.evaluate import evaluate
from gpuact._onnx.operators.quantized import Blocks
from gpuact._ops.codes import Quantized
from gpuact._ops.constant import PART_BYTES, constant, deferred
from gpuact._ops.node import Value, full
from gpuact._ops.packed import PANEL, PackedWeight, Packing, rows_in_a_piece


class _Source(NamedTuple):
    """One array of a matrix (its floats, codes, scales or zero points) as the model stores it.

    It has one row for each output feature.
    """

    value: Value
    # The element type and the length of a row once it is packed.
    dtype: DType
    length: int
    # Converts rows from the model's format to packed elements, or to the bytes of those elements.
    convert: Callable[[Array], Array] = np.asarray

    def rows(self, first: int, count: int) -> Array:
        """Returns `count` converted rows from row `first` on, with zeros past the array's edges."""
        count_there = min(count, self.value.shape[0] - first)
        found = self.convert(evaluate(self.value.narrow(0, first, count_there)))
        rows = np.zeros((count, self.length), self.dtype)
        room = rows.view(found.dtype)
        room[:count_there, : found.shape[1]] = found[:, : room.shape[1]]
        return rows

    def unpacked_once(self) -> _Source:
        """Returns this source with a 4-bit tensor already unpacked to one byte per element.

        Otherwise, every read of a few rows would unpack the whole tensor from its file again.
        """
        node, view = self.value
        if not shares_bytes(node.dtype):
            return self
        return self._replace(value=Value(constant(evaluate(node.value)).node, view))


def _halves(pairs: Array) -> Array:
    """Splits each byte into its two 4-bit codes, low half first."""
    return np.stack([pairs & 15, pairs >> 4], 2).reshape(len(pairs), -1)


def _unsigned(codes: Array) -> Array:
    """Converts codes to uint8, shifted so that the lowest value of their type becomes 0."""
    return (codes.astype(np.int16) - int(FORMATS[codes.dtype].least)).astype(UINT8)


def _unsigned_pairs(codes: Array) -> Array:
    even = np.pad(_unsigned(codes), [(0, 0), (0, codes.shape[1] % 2)])
    pairs: Array = even[:, 0::2] | (even[:, 1::2] << 4)
    return pairs


class Matrix(NamedTuple):
    """A weight matrix that is yet to be packed: `rows` outputs, each a sum over `depth` inputs."""

    rows: int
    depth: int
    dtype: DType
    packing: Packing
    sources: tuple[_Source, ...]

    @staticmethod
    def of_floats(weight: Value) -> Matrix:
        (rows, depth), packing = weight.shape, Packing()
        source = _Source(weight, weight.dtype, round_up(depth, packing.block_size))
        return Matrix(rows, depth, weight.dtype, packing, (source,))

    @staticmethod
    def of_blocks(blocks: Blocks) -> Matrix | None:
        """Wraps a MatMulNBits or GatherBlockQuantized weight, or returns None if unsupported."""
        codes, bits, depth, block_size, axis, scales, zero = blocks
        if codes.ndim != 2 or axis != 1 or bits not in (4, 8) or not is_float(scales.dtype):
            return None
        count = scales.shape[1]
        sources = [
            _Source(codes, UINT32, count * block_size * bits // 32),
            _Source(scales, scales.dtype, count),
        ]
        if isinstance(zero, Value):
            is_paired = zero.dtype == UINT8 and bits == 4
            sources.append(_Source(zero, zero.dtype, count, _halves if is_paired else np.asarray))
        elif zero != 2 ** (bits - 1):
            sources.append(_Source(full(scales.shape, zero, UINT8), UINT8, count))
        return Matrix(
            codes.shape[0], depth, scales.dtype, Packing(bits, block_size), tuple(sources)
        )

    @staticmethod
    def of_codes(weight: Quantized, block_size: int, dtype: DType) -> Matrix | None:
        """Wraps a DequantizeLinear weight whose rows are cut into blocks.

        Returns None if the packed kernels do not support its type, block size or shapes.
        """
        codes, scales, zero = weight
        (rows, depth), form = codes.shape, FORMATS[codes.dtype]
        fills_steps = block_size == 16 or block_size % 32 == 0
        if form.bits not in (4, 8) or is_float(codes.dtype) or not fills_steps:
            return None
        count = ceil_div(depth, block_size)
        if zero is None and form.least == 0:
            zero = full(scales.shape, 0, codes.dtype)
        if scales.shape != (rows, count) or (zero and zero.shape != scales.shape):
            return None
        words = count * block_size * form.bits // 32
        sources = [
            _Source(codes, UINT32, words, _unsigned_pairs if form.bits == 4 else _unsigned),
            _Source(scales, scales.dtype, count),
        ]
        if zero:
            sources.append(_Source(zero, UINT8, count, _unsigned))
        return Matrix(rows, depth, dtype, Packing(form.bits, block_size), tuple(sources))

    @property
    def form(self) -> Hashable:
        """A key that is equal for matrices that can be stacked into one packed weight."""
        return self.depth, self.dtype, self.packing, *(source.dtype for source in self.sources)


def spans_of(matrices: Sequence[Matrix]) -> list[tuple[int, int]]:
    """Returns (first row, row count) for each matrix in a stack. Each starts on a new panel."""
    spans, first = [], 0
    for matrix in matrices:
        spans.append((first, matrix.rows))
        first += round_up(matrix.rows, PANEL)
    return spans


def pack(matrices: Sequence[Matrix]) -> PackedWeight:
    """Stacks the matrices into one packed weight. Their data is not read until it is needed."""
    _, depth, _, packing, sources = matrices[0]
    rows = sum(spans_of(matrices)[-1])
    step = rows_in_a_piece(max(source.length * source.dtype.itemsize for source in sources))
    pieces = []
    for first in range(0, rows, step):
        panels = ceil_div(min(step, rows - first), PANEL)
        piece = (
            deferred(
                (panels, source.length, PANEL),
                source.dtype,
                partial(_parts, matrices, which, first, first + panels * PANEL),
            )
            for which, source in enumerate(sources)
        )
        pieces.append(tuple(piece))
    return PackedWeight(rows, depth, packing, tuple(pieces))


def _parts(matrices: Sequence[Matrix], which: int, first: int, end: int) -> Iterator[Array]:
    """Yields the panels of source array `which`, for rows `first` to `end` of the stack."""
    for matrix, (start, count) in zip(matrices, spans_of(matrices)):
        source = matrix.sources[which].unpacked_once()
        step = round_up(ceil_div(PART_BYTES, source.length * source.dtype.itemsize), PANEL)
        last = min(end - start, round_up(count, PANEL))
        for row in range(max(first - start, 0), last, step):
            rows = source.rows(row, min(step, last - row))
            yield rows.reshape(-1, PANEL, source.length).transpose(0, 2, 1).reshape(-1)

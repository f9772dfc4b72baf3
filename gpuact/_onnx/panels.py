"""Lays a model's weight matrices out in panels, as `_ops/packed.py` describes, a part at a time."""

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
    """One of a matrix's arrays as the model has it, with a row for each output."""

    value: Value
    # What a row is once it is packed.
    dtype: DType
    length: int
    # From rows as the model has them to rows of packed elements, or of their bytes.
    convert: Callable[[Array], Array] = np.asarray

    def rows(self, first: int, count: int) -> Array:
        """Padded with zeros, on the right and below."""
        count_there = min(count, self.value.shape[0] - first)
        found = self.convert(evaluate(self.value.narrow(0, first, count_there)))
        rows = np.zeros((count, self.length), self.dtype)
        room = rows.view(found.dtype)
        room[:count_there, : found.shape[1]] = found[:, : room.shape[1]]
        return rows

    def unpacked_once(self) -> _Source:
        """Reading any part of a 4-bit tensor from its file spreads all of it out to bytes."""
        node, view = self.value
        if not shares_bytes(node.dtype):
            return self
        return self._replace(value=Value(constant(evaluate(node.value)).node, view))


def _halves(pairs: Array) -> Array:
    """A byte for each of the two codes in a byte."""
    return np.stack([pairs & 15, pairs >> 4], 2).reshape(len(pairs), -1)


def _unsigned(codes: Array) -> Array:
    """As bytes, counted from the lowest code of their type."""
    return (codes.astype(np.int16) - int(FORMATS[codes.dtype].least)).astype(UINT8)


def _unsigned_pairs(codes: Array) -> Array:
    even = np.pad(_unsigned(codes), [(0, 0), (0, codes.shape[1] % 2)])
    pairs: Array = even[:, 0::2] | (even[:, 1::2] << 4)
    return pairs


class Matrix(NamedTuple):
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
        """None for a form that the kernels do not read."""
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
        """For ONNX's own blocks, along the rows. None for a form that the kernels do not read."""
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
        """Equal for matrices that can be stacked."""
        return self.depth, self.dtype, self.packing, *(source.dtype for source in self.sources)


def spans_of(matrices: Sequence[Matrix]) -> list[tuple[int, int]]:
    """The first row and the rows of each, once they are stacked. Each starts a panel."""
    spans, first = [], 0
    for matrix in matrices:
        spans.append((first, matrix.rows))
        first += round_up(matrix.rows, PANEL)
    return spans


def pack(matrices: Sequence[Matrix]) -> PackedWeight:
    """One weight of all their rows. Nothing is read until its arrays are."""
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
    """The panels of one array, for the rows of the stack from `first` to `end`."""
    for matrix, (start, count) in zip(matrices, spans_of(matrices)):
        source = matrix.sources[which].unpacked_once()
        step = round_up(ceil_div(PART_BYTES, source.length * source.dtype.itemsize), PANEL)
        last = min(end - start, round_up(count, PANEL))
        for row in range(max(first - start, 0), last, step):
            rows = source.rows(row, min(step, last - row))
            yield rows.reshape(-1, PANEL, source.length).transpose(0, 2, 1).reshape(-1)

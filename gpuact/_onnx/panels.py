"""Lays a model's weight matrices out in panels, as `_ops/packed.py` describes, a part at a time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import UINT8, UINT32, Array, DType, is_float
from gpuact._core.launch import ceil_div, round_up
from gpuact._graph.evaluate import evaluate
from gpuact._onnx.operators.quantized import Blocks
from gpuact._ops.constant import PART_BYTES, deferred
from gpuact._ops.node import Value, full
from gpuact._ops.packed import PANEL, PackedWeight, Packing, rows_in_a_piece


class _Source(NamedTuple):
    """One of a matrix's arrays as the model has it, with a row for each output."""

    value: Value
    # What a row is once it is packed.
    dtype: DType
    length: int
    # Whether each byte holds two elements, which then get a byte each.
    has_halves: bool = False

    def rows(self, first: int, count: int) -> Array:
        """Padded with zeros, on the right and below."""
        count_there = min(count, self.value.shape[0] - first)
        found = evaluate(self.value.narrow(0, first, count_there))
        if self.has_halves:
            found = np.stack([found & 15, found >> 4], 2).reshape(count_there, -1)[:, : self.length]
        rows = np.zeros((count, self.length), self.dtype)
        rows.view(found.dtype)[:count_there, : found.shape[1]] = found
        return rows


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
            sources.append(_Source(zero, zero.dtype, count, zero.dtype == UINT8 and bits == 4))
        elif zero != 2 ** (bits - 1):
            sources.append(_Source(full(scales.shape, zero, UINT8), UINT8, count))
        return Matrix(
            codes.shape[0], depth, scales.dtype, Packing(bits, block_size), tuple(sources)
        )

    @property
    def form(self) -> Hashable:
        """Equal for matrices that can be stacked."""
        return self.depth, self.packing, *(source.dtype for source in self.sources)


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
        source = matrix.sources[which]
        step = round_up(ceil_div(PART_BYTES, source.length * source.dtype.itemsize), PANEL)
        last = min(end - start, round_up(count, PANEL))
        for row in range(max(first - start, 0), last, step):
            rows = source.rows(row, min(step, last - row))
            yield rows.reshape(-1, PANEL, source.length).transpose(0, 2, 1).reshape(-1)

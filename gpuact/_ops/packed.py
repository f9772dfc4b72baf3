"""Weight matrices in the layout that their kernels read, as floats or as 4-bit or 8-bit codes.

A weight has a row for each output. Its rows are stored in panels of 32, interleaved: an array of
shape (rows, n) is kept as (panels, n, 32). So neighbouring invocations, which compute neighbouring
outputs, read neighbouring words, and a workgroup reads one unbroken stretch of memory.

A quantised weight is (code − zero point) · scale, with a scale and a zero point for each block of a
row. The codes of a row fill 32-bit words from the lowest bits up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT64, Array
from gpuact._core.errors import LimitError, ShapeError
from gpuact._core.launch import Capabilities, ceil_div, round_up
from gpuact._core.numbers import Variable
from gpuact._core.view import View
from gpuact._ops.constant import derived, rearranged
from gpuact._ops.matmul import product, transposed
from gpuact._ops.movement import Take, concatenate
from gpuact._ops.node import Kind, Node, Op, Value, along, arange, full, in_memory, make, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import (
    Activate,
    Call,
    add,
    apply,
    cast,
    multiply,
    pointwise,
    subtract,
    where,
)

PANEL = 32
# A weight is cut by rows into pieces that any device can bind whole.
MAX_PIECE_BYTES = Capabilities().binding_bytes
# One invocation may walk a whole row, and some drivers cap its loop iterations.
MAX_PACKED_DEPTH = 2**17

# Some of a weight's panels: (floats,), or (codes, scales), or (codes, scales, zero points).
Piece: TypeAlias = tuple[Value, ...]


class Packing(NamedTuple):
    """0 bits stands for plain floats. Without zero points, the middle code means zero."""

    bits: int = 0
    # A row is padded to whole blocks. Floats have no scales, but kernels take four at a step.
    block_size: int = 4


class PackedWeight(NamedTuple):
    rows: int
    depth: int
    packing: Packing
    pieces: tuple[Piece, ...]

    def spans(self) -> list[tuple[int, int]]:
        """For each piece: its first row, and how many of its rows are not padding."""
        spans, first = [], 0
        for piece in self.pieces:
            spans.append((first, min(len_of(piece), self.rows - first)))
            first += len_of(piece)
        return spans


def len_of(piece: Piece) -> int:
    """The rows of a piece, with the padding of its last panel."""
    return piece[0].shape[0] * PANEL


def rows_in_a_piece(row_bytes: int) -> int:
    return MAX_PIECE_BYTES // (row_bytes * PANEL) * PANEL


def check_depth(label: str, depth: int) -> None:
    if depth > MAX_PACKED_DEPTH:
        raise LimitError(
            f"{label}: a row of the weight has {depth:,} elements, and the limit is "
            f"{MAX_PACKED_DEPTH:,}. Split the weight by columns."
        )


@dataclass(frozen=True)
class PackedProduct(Op):
    """The first input, (M, K), times the transpose of the piece that the other inputs make up."""

    kind = Kind.CONTRACTION
    is_fused = True
    packing: Packing

    @property
    def label(self) -> str:
        return f"matmul_int{self.packing.bits}" if self.packing.bits else "matmul"

    def needs_row_major(self, position: int) -> bool:
        return position > 0

    def piece(self, node: Node) -> Piece:
        return node.inputs[1:]

    def decompose(self, node: Node) -> Value:
        weight = _rows_of(self.piece(node), self.packing, arange(node.shape[1]))
        return product(node.inputs[0], transposed(weight))


@dataclass(frozen=True)
class RowProduct(PackedProduct):
    """A packed product of one row, which may also do the work on either side of it.

    With an `eps`, the row is first RMS-normalised, and multiplied by the last input. With a `gate`,
    the result is that activation of the columns from `columns[0]` on, times those from
    `columns[1]` on. It is made after autodiff, so it needs no gradient.
    """

    is_fused = False
    eps: float | Variable | None = None
    gate: Activate | None = None
    columns: tuple[int, int] = (0, 0)

    @property
    def label(self) -> str:
        before = ["rms_norm"] if self.eps is not None else []
        after = [f"{self.gate.label}_gate"] if self.gate else []
        return " + ".join([*before, super().label, *after])

    def piece(self, node: Node) -> Piece:
        return node.inputs[1 : None if self.eps is None else -1]


def packed_product(x: Value, weight: PackedWeight, label: str = "linear") -> Value:
    """x · weightᵀ over the last axis of `x`, as float32."""
    if x.shape[-1:] != (weight.depth,):
        raise ShapeError(
            f"{label}: x has shape {x.shape} and weight {(weight.rows, weight.depth)}. "
            "The weight must be (out_features, in_features), and x must end in in_features."
        )
    shape = (*x.shape[:-1], weight.rows)
    if not weight.pieces or x.size == 0:
        return full(shape, 0, FLOAT32)
    margin = round_up(weight.depth, weight.packing.block_size) - weight.depth
    matrix = reshape(x, (x.size // weight.depth, weight.depth))
    matrix = pad(matrix, {1: (0, margin)}, full((), 0, x.dtype))
    op = PackedProduct(weight.packing)
    parts = [
        make(op, (matrix, *piece), (matrix.shape[0], count), FLOAT32)
        for piece, (_, count) in zip(weight.pieces, weight.spans())
    ]
    return reshape(parts[0] if len(parts) == 1 else concatenate(parts, 1), shape)


def product_in_panels(x: Value, weight: Value) -> Value:
    """x · weightᵀ, for a constant matrix of floats whose depth is a multiple of four."""
    rows, depth = weight.shape
    return packed_product(x, PackedWeight(rows, depth, Packing(), ((in_panels(weight),),)))


def in_panels(weight: Value) -> Value:
    """A constant with a row for each index of its first axis, as (panels, length, PANEL)."""
    rows, rest = weight.shape[0], weight.shape[1:]
    shape = (ceil_div(rows, PANEL), math.prod(rest), PANEL)
    if rows % PANEL:
        return derived(weight, padded_panels, shape, weight.dtype)
    strides = (weight.view.strides[0] * PANEL, *weight.view.strides[1:], weight.view.strides[0])
    view = View((shape[0], *rest, PANEL), strides, weight.view.offset)
    return reshape(rearranged(Value(weight.node, view)), shape)


def padded_panels(weight: Array) -> Array:
    rows = weight.reshape(len(weight), -1)
    padded = np.pad(rows, [(0, -len(rows) % PANEL), (0, 0)])
    return padded.reshape(-1, PANEL, rows.shape[1]).transpose(0, 2, 1)


def packed_rows(weight: PackedWeight, indices: Value) -> Value:
    """Those rows, as float32. A negative index counts from the end; one out of range gives NaN."""
    shape = (*indices.shape, weight.depth)
    if not weight.pieces:
        return full(shape, 0, FLOAT32)
    flat = cast(reshape(indices, (indices.size,)), INT64)
    flat = where(apply("less", flat, 0), add(flat, weight.rows), flat)
    found: Value | None = None
    for piece, (first, count) in zip(weight.pieces, weight.spans()):
        inside = where(apply("less", flat, first + count), subtract(flat, first), -1)
        rows = _rows_of(piece, weight.packing, inside)
        found = where(along(apply("less", flat, first), 0, 2), found, rows) if found else rows
    assert found
    return reshape(found.narrow(1, 0, weight.depth), shape)


def _rows_of(piece: Piece, packing: Packing, indices: Value) -> Value:
    """(indices, padded depth). Any index outside the piece gives NaN."""
    if not packing.bits:
        return cast(_gathered(piece[0], indices), FLOAT32)
    words, scales, *zero_points = (_gathered(array, indices) for array in piece)
    codes = unpacked(
        reshape(words, (*scales.shape, words.shape[1] // scales.shape[1])), packing.bits
    )
    zero = along(zero_points[0], 0, 4) if zero_points else 2 ** (packing.bits - 1)
    values = multiply(subtract(codes, zero), along(scales, 0, 4))
    return reshape(values, (indices.size, scales.shape[1] * packing.block_size))


def unpacked(words: Value, bits: int) -> Value:
    """The codes in each unsigned integer, as float32 along one more axis."""
    places = multiply(arange(8 * words.dtype.itemsize // bits), bits)
    fields = (along(words, 0, words.ndim + 1), places, full((), bits, INT64))
    return pointwise(Call("unpack", "bit_field"), fields, FLOAT32)


def _gathered(array: Value, indices: Value) -> Value:
    """Those rows of an array that is stored in panels."""
    length = array.shape[1]
    operands = (indices, full((), length * PANEL, INT64), full((), array.shape[0] * PANEL, INT64))
    starts = pointwise(Call("panel_offset", "row_in_panels"), operands, INT64)
    shape = (indices.size, length)
    reach = array.size - (length - 1) * PANEL
    rows = View((*shape, reach), (0, PANEL, 1), array.view.offset)
    inputs = (Value(in_memory(array).node, rows), along(starts, 0, 2).expand(shape))
    return make(Take(), inputs, shape, array.dtype)


def in_pieces(arrays: Sequence[Value], each: int) -> tuple[Piece, ...]:
    """Groups a flat list of arrays, of which each piece has `each`."""
    return tuple(tuple(arrays[first : first + each]) for first in range(0, len(arrays), each or 1))

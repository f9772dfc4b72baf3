"""Packed weights: matrices of floats or quantised codes, stored in the order that kernels read.

A weight has one row per output, and its *depth* is the length of a row. Every 32 rows are
interleaved into a *panel*, so an array of shape (rows, n) is stored as (panels, n, 32).
Neighbouring invocations compute neighbouring outputs, so they read neighbouring words, and a
workgroup reads one contiguous range of memory.

A quantised weight stores 4-bit or 8-bit codes, each of which represents (code − zero point) ·
scale. Each block of a row has its own scale and zero point. The codes of a row are packed into
32-bit words, starting at the lowest bits.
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
# A large weight is split by rows into *pieces*, each small enough to bind on any device.
MAX_PIECE_BYTES = Capabilities().binding_bytes
# The longest row. One invocation may loop over a whole row, and some drivers cap loop iterations.
MAX_PACKED_DEPTH = 2**17

# The arrays of one piece: (floats,), or (codes, scales), or (codes, scales, zero points).
Piece: TypeAlias = tuple[Value, ...]


class Packing(NamedTuple):
    """The storage format of a weight. `bits` is the width of a code, or 0 for plain floats.

    If a quantised weight has no zero points, the middle code, 2^(bits − 1), represents zero.
    """

    bits: int = 0
    # Rows are padded to a multiple of this. In a quantised weight, this many codes share a scale.
    # For floats it is 4, because kernels read four at a time.
    block_size: int = 4


class PackedWeight(NamedTuple):
    rows: int
    depth: int
    packing: Packing
    pieces: tuple[Piece, ...]

    def spans(self) -> list[tuple[int, int]]:
        """Returns the first row of each piece, and its number of rows without the padding."""
        spans, first = [], 0
        for piece in self.pieces:
            spans.append((first, min(len_of(piece), self.rows - first)))
            first += len_of(piece)
        return spans


def len_of(piece: Piece) -> int:
    """Returns the number of rows in a piece, including the padding of its last panel."""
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
    """Multiplies the first input, (M, K), by the transpose of one piece of a packed weight.

    The remaining inputs are the arrays of that piece.
    """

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
    """A packed product of a single row, optionally fused with a norm before it and a gate after it.

    If `eps` is set, the row is first RMS-normalised and multiplied by the last input, the norm's
    weight. If `gate` is set, the result is gate(a) · b, where a and b are the ranges of the
    product's columns that start at `columns[0]` and `columns[1]`.

    This op is created after autodiff, so it needs no gradient.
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
    """Returns x · weightᵀ, summed over the last axis of `x`, as float32."""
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
    """Returns x · weightᵀ for a constant float matrix, whose depth must be a multiple of four."""
    rows, depth = weight.shape
    return packed_product(x, PackedWeight(rows, depth, Packing(), ((in_panels(weight),),)))


def in_panels(weight: Value) -> Value:
    """Rearranges a constant into panels, of shape (panels, row length, PANEL).

    The first axis of `weight` counts the rows. Its other axes are flattened to form a row.
    """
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
    """Gathers the rows of `weight` at `indices`, as float32.

    A negative index counts from the end, and an index out of range gives NaN.
    """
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
    """Gathers and dequantises rows of one piece, with shape (len(indices), padded depth).

    An index outside the piece gives NaN.
    """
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
    """Unpacks the `bits`-wide codes in each unsigned integer, as float32 along a new last axis."""
    places = multiply(arange(8 * words.dtype.itemsize // bits), bits)
    fields = (along(words, 0, words.ndim + 1), places, full((), bits, INT64))
    return pointwise(Call("unpack", "bit_field"), fields, FLOAT32)


def _gathered(array: Value, indices: Value) -> Value:
    """Gathers the rows at `indices` from an array that is stored in panels."""
    length = array.shape[1]
    operands = (indices, full((), length * PANEL, INT64), full((), array.shape[0] * PANEL, INT64))
    starts = pointwise(Call("panel_offset", "row_in_panels"), operands, INT64)
    shape = (indices.size, length)
    # Element j of a row is at its start + j · PANEL. So element j gathers from a flat view of the
    # array that begins j · PANEL further on, and all the elements of a row use the same index.
    reach = array.size - (length - 1) * PANEL
    rows = View((*shape, reach), (0, PANEL, 1), array.view.offset)
    inputs = (Value(in_memory(array).node, rows), along(starts, 0, 2).expand(shape))
    return make(Take(), inputs, shape, array.dtype)


def in_pieces(arrays: Sequence[Value], each: int) -> tuple[Piece, ...]:
    """Groups a flat list of arrays into pieces of `each` arrays."""
    return tuple(tuple(arrays[first : first + each]) for first in range(0, len(arrays), each or 1))

"""The kernels of matrix products, and of convolutions that are tiled as products."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._core.view import View
from gpuact._graph.group import Group
from gpuact._kernels.body import BodyWriter
from gpuact._kernels.shader import Shader
from gpuact._kernels.window import describe_windows, some_axes
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node

# For each size of tile: invocations along its side, and blocks of four that each has along it.
_TILES = {32: (8, 1), 64: (16, 1), 128: (16, 2)}
_ENOUGH_TILES = 128
# With four to an invocation, as many invocations as that many large tiles have.
_ENOUGH_COLUMNS = 4 * 256 * _ENOUGH_TILES
# From here on, sharing the depth saves more steps than adding up the shares takes.
_SLICED_DEPTH = 128


class _Matrices(NamedTuple):
    """A stack of matrices: where each starts, its outer axis, and the axes that are summed."""

    node: Node
    starts: View
    outer_stride: int
    depth: View

    @property
    def along_depth(self) -> bool:
        """Whether neighbours along the depth are the closer ones in memory."""
        strides = self.depth.coalesced().strides
        return bool(strides) and abs(strides[-1]) <= abs(self.outer_stride)

    def has_quads(self, along_depth: bool) -> bool:
        """Whether each run of four along that axis is one aligned vector."""
        depth = self.depth.coalesced()
        if len(depth.shape) != 1:
            return False
        step, other = (depth.strides[0], self.outer_stride)[:: 1 if along_depth else -1]
        jumps = (other, self.starts.offset, *self.starts.coalesced().strides)
        return step == 1 and all(jump % 4 == 0 for jump in jumps)


class Operand(NamedTuple):
    """All that the templates know of one side of the product. Strings are WGSL."""

    buffer: str
    quad: bool
    start: str
    outer_stride: str
    depth_stride: str
    depth_place: str
    along_depth: bool


def _matrices(anchor: Node) -> tuple[_Matrices, _Matrices, int, int]:
    """The left side, the right side, and the rows and columns of a product."""
    if isinstance(anchor.op, Conv):
        (images, x), (weights, w) = anchor.inputs
        a_starts = some_axes(w, 0, 1, w.offset).expand(x.shape[:2])
        a = _Matrices(weights, a_starts, w.strides[1], some_axes(w, 2, None))
        b = _Matrices(images, some_axes(x, 0, 2, x.offset), 0, some_axes(x, 2, 3))
        return a, b, w.shape[1], math.prod(anchor.shape[3:])
    (left, x), (right, y) = anchor.inputs
    a = _Matrices(left, some_axes(x, 0, -2, x.offset), x.strides[-2], some_axes(x, -1, None))
    b = _Matrices(right, some_axes(y, 0, -2, y.offset), y.strides[-1], some_axes(y, -2, -1))
    return a, b, anchor.shape[-2], anchor.shape[-1]


def is_tiled(anchor: Node, capabilities: Capabilities) -> bool:
    """With few rows, a tile in workgroup memory would be mostly empty."""
    rows = anchor.shape[2 if isinstance(anchor.op, Conv) else -2]
    return capabilities.cooperative and rows > 8


def _tile_size(count: int, rows: int, columns: int) -> int:
    """A larger tile makes more of each load, if there are still enough of them to fill a GPU."""
    filling = (
        size
        for size in _TILES
        if size <= min(rows, columns) and count * rows * columns >= _ENOUGH_TILES * size**2
    )
    return max(filling, default=min(_TILES))


class _Tiling(NamedTuple):
    """A kernel, the part of the output that a workgroup takes, and how many share its depth."""

    template: str
    tile_rows: int
    tile_columns: int
    slices: int = 1


def _square_tiling(count: int, rows: int, columns: int, depth: int) -> _Tiling:
    size = _tile_size(count, rows, columns)
    tiles = count * ceil_div(rows, size) * ceil_div(columns, size)
    is_sliced = size == min(_TILES) and tiles < 4 * _ENOUGH_TILES and depth >= _SLICED_DEPTH
    return _Tiling("contraction_tiled.wgsl", size, size, 4 if is_sliced else 1)


def _thin_tiling(count: int, rows: int, columns: int, b: _Matrices) -> _Tiling:
    """Slices are also the only way to coalesce the loads of a side that runs along the depth."""
    wants_slices = b.along_depth or count * columns < _ENOUGH_COLUMNS
    width, slices = 256, 1
    if wants_slices and b.depth.size >= _SLICED_DEPTH:
        width, slices = 32, 32 if b.depth.size >= 4 * _SLICED_DEPTH else 8
    return _Tiling("contraction_thin.wgsl", 1 if rows == 1 else 4, width, slices)


def _operand(shader: Shader, side: _Matrices, buffer: str, along_depth: bool | None) -> Operand:
    """`along_depth` is None where the kernel finds a side's elements by itself."""
    return Operand(
        buffer,
        shader.is_quad(side.node),
        shader.place((side.starts,), "tile.matrix"),
        shader.stride(side.outer_stride),
        shader.stride(side.depth.strides[0]),
        "" if along_depth is None else shader.place((side.depth,), "i"),
        bool(along_depth),
    )


def lower_contraction(shader: Shader, group: Group, anchor: Node) -> list[Launch]:
    a, b, rows, columns = _matrices(anchor)
    conv, count = isinstance(anchor.op, Conv), a.starts.size
    structure: dict[str, Hashable] = {}
    directions: tuple[bool | None, bool | None]
    if is_tiled(anchor, shader.capabilities):
        tiling = _square_tiling(count, rows, columns, a.depth.size)
        structure["side"], structure["blocks"] = _TILES[tiling.tile_rows]
        directions = a.along_depth, None if conv else b.along_depth
    elif shader.capabilities.cooperative:
        tiling, directions = _thin_tiling(count, rows, columns, b), (True, b.along_depth)
    else:
        # Rows are often a sequence length, and a software adapter takes long over a new shader.
        tiling = _Tiling("contraction_direct.wgsl", 1 if rows == 1 else 16, 64)
        directions = None, None
    buffers = [
        shader.bind(side.node, quad=along_depth is not None and side.has_quads(along_depth))
        for side, along_depth in zip((a, b), directions)
    ]
    epilogue = BodyWriter(shader, group, group.epilogue, (count, rows, columns), columns).code()
    if isinstance(anchor.op, Conv):
        describe_windows(shader, anchor.op, anchor.inputs[0].view)
        structure["across_output"] = shader.axis(anchor.shape[-1])
        structure["across_taps"] = shader.axis(anchor.op.columns.taps)
        structure["down_taps"] = shader.axis(anchor.op.rows.taps)
    template, tile_rows, tile_columns, slices = tiling
    row_tiles, column_tiles = ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)
    shader.params(rows=rows, columns=columns, depth=a.depth.size)
    shader.params(row_tiles=row_tiles, column_tiles=column_tiles)
    return shader.launches(
        template,
        count * row_tiles * column_tiles,
        2 * tile_rows * tile_columns * a.depth.size,
        epilogue=epilogue,
        a=_operand(shader, a, buffers[0], directions[0]),
        b=_operand(shader, b, buffers[1], directions[1]),
        conv=conv,
        tile_rows=tile_rows,
        tile_columns=tile_columns,
        slices=slices,
        **structure,
    )

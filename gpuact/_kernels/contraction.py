"""The kernels of matrix products and convolutions."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from gpuact._core.launch import Launch, ceil_div
from gpuact._core.view import View
from gpuact._kernels.body import BodyWriter
from gpuact._kernels.group import Group
from gpuact._kernels.shader import Shader
from gpuact._kernels.window import describe_windows
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node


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
    """All that the templates know of one side of the product."""

    buffer: str
    start: str
    quad: bool
    along_depth: bool
    depth_place: str


def _axes(view: View, first: int, end: int | None, offset: int = 0) -> View:
    return View(view.shape[first:end], view.strides[first:end], offset)


def _matrices(anchor: Node) -> tuple[_Matrices, _Matrices, int, int]:
    """The left side, the right side, and the rows and columns of a product."""
    if isinstance(anchor.op, Conv):
        (images, x), (weights, w) = anchor.inputs
        a_starts = _axes(w, 0, 1, w.offset).expand(x.shape[:2])
        a = _Matrices(weights, a_starts, w.strides[1], _axes(w, 2, None))
        b = _Matrices(images, _axes(x, 0, 2, x.offset), 0, _axes(x, 2, 3))
        return a, b, w.shape[1], math.prod(anchor.shape[3:])
    (left, x), (right, y) = anchor.inputs
    a = _Matrices(left, _axes(x, 0, -2, x.offset), x.strides[-2], _axes(x, -1, None))
    b = _Matrices(right, _axes(y, 0, -2, y.offset), y.strides[-1], _axes(y, -2, -1))
    return a, b, *anchor.shape[-2:]  # type: ignore[return-value]


def lower_contraction(shader: Shader, group: Group, anchor: Node) -> list[Launch]:
    a, b, rows, columns = _matrices(anchor)
    conv, count = isinstance(anchor.op, Conv), a.starts.size
    tiled = shader.capabilities.cooperative and rows > 8
    structure: dict[str, Hashable] = {}
    if tiled:
        # Larger tiles reuse more of each load, if there are enough of them to fill a GPU.
        large = min(rows, columns) >= 128 and count * rows * columns >= 128 * 128**2
        structure["blocks"] = 2 if large else 1
        tile_rows = tile_columns = 128 if large else 64
        quads = a.has_quads(a.along_depth), not conv and b.has_quads(b.along_depth)
    else:
        tile_rows = (
            1 if rows == 1 else 4 if rows <= (8 if shader.capabilities.cooperative else 4) else 16
        )
        tile_columns = 256 if shader.capabilities.cooperative else 64
        quads = False, shader.capabilities.cooperative and not conv and b.has_quads(False)
    buffers = [shader.bind(side.node, quad=quad) for side, quad in zip((a, b), quads)]
    epilogue = BodyWriter(shader, group, group.epilogue).code()
    for name, side, buffer in zip("ab", (a, b), buffers):
        structure[name] = Operand(
            buffer,
            shader.place((side.starts,)),
            shader.is_quad(side.node),
            tiled and side.along_depth and not (conv and side is b),
            shader.place((side.depth,)) if tiled else "",
        )
        shader.params(
            **{f"{name}_outer": side.outer_stride, f"{name}_depth": side.depth.strides[0]}
        )
    if isinstance(anchor.op, Conv):
        describe_windows(shader, anchor)
        structure["across_output"] = shader.axis(anchor.shape[-1])
        structure["across_taps"] = shader.axis(anchor.op.columns.taps)
        structure["down_taps"] = shader.axis(anchor.op.rows.taps)
    row_tiles, column_tiles = ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)
    shader.params(rows=rows, columns=columns, row_tiles=row_tiles, column_tiles=column_tiles)
    shader.params(depth=a.depth.shape[0], whole_depth=a.depth.size)
    return shader.launches(
        "contraction_tiled.wgsl" if tiled else "contraction_direct.wgsl",
        count * row_tiles * column_tiles,
        2 * tile_rows * tile_columns * a.depth.size,
        prologue=None,
        epilogue=epilogue,
        type="f32",
        conv=conv,
        tile_rows=tile_rows,
        tile_columns=tile_columns,
        **structure,
    )

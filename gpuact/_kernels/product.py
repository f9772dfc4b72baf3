"""The kernel variants for matrix products, and for convolutions computed as products.

`product_choice.py` chooses among them. The "depth" is the summed axis, K.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._core.launch import Launch, ceil_div, round_up
from gpuact._graph.group import Group
from gpuact._kernels.body import MatrixWriter
from gpuact._kernels.operands import (
    Direction,
    PackedSide,
    Product,
    Side,
    WindowSide,
    as_product,
    float_reader,
)
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import (
    STEP_COST,
    Variant,
    storing,
    workspace,
)
from gpuact._ops.node import Node
from gpuact._ops.packed import PackedProduct, RowProduct


@dataclass(frozen=True)
class Tiled(Variant):
    """The usual GPU product, which stages tiles of both operands in workgroup memory."""

    # A workgroup consists of one or more teams, each of side × side invocations.
    side: int
    # How many 4 × 4 blocks of the output each invocation computes: 1, 2 (stacked vertically) or 4.
    blocks: int = 1
    # Split-K within a workgroup: 1 team, or 4. Four teams require `side == 8` and `blocks == 1`.
    teams: int = 1
    # Split-K across this many workgroups. If it is above 1, a second kernel adds the partial sums.
    parts: int = 1

    @property
    def block_grid(self) -> tuple[int, int]:
        return min(self.blocks, 2), max(self.blocks // 2, 1)

    @property
    def tile(self) -> tuple[int, int]:
        down, across = self.block_grid
        return 4 * self.side * down, 4 * self.side * across

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        if self.parts == 1:
            return self._launches(shader, group, as_product(_anchor(group)))
        return _through_a_workspace(shader, group, self.parts, self._launches)

    def _launches(self, shader: Shader, group: Group, product: Product) -> list[Launch]:
        (down, across), stage = self.block_grid, 16 * self.teams
        shader.constants(SIDE=self.side, ROW_BLOCKS=down, COLUMN_BLOCKS=across, TEAMS=self.teams)
        shader.constants(WHOLE_STEPS=product.depth % stage == 0)
        part_depth = round_up(ceil_div(product.depth, self.parts), stage)
        shader.params.words(parts=self.parts, part_depth=part_depth)
        # The vec4s that each invocation copies to workgroup memory in one stage of the depth.
        loads = tuple(
            (side, block, load)
            for side, blocks in zip("ab", self.block_grid)
            for block in range(blocks)
            for load in range(16 // self.side)
        )
        directions = product.a.closer_axis, product.b.closer_axis
        kernel = "product_tiled.wgsl"
        return _launches(
            shader, group, product, kernel, self.tile, directions, self.parts, loads=loads
        )


def _through_a_workspace(
    shader: Shader, group: Group, count: int, sums: Callable[[Shader, Group, Product], list[Launch]]
) -> list[Launch]:
    """Compute the product in two kernels, with a temporary buffer between them.

    `sums` generates the first kernel, which stores `count` partial sums for each output element.
    The second kernel adds them and applies the epilogue.
    """
    product = as_product(_anchor(group))
    # Padded rows let both kernels move whole vec4s.
    padded = product._replace(columns=round_up(product.columns, 4))
    parts = workspace((product.matrices * count, product.rows, padded.columns))
    return [
        *sums(shader.another(parts), storing(parts), padded),
        *_sum_of_parts(shader.another(parts), group, product, parts),
    ]


def _sum_of_parts(shader: Shader, group: Group, product: Product, parts: Node) -> list[Launch]:
    (matrices, rows, columns), params, invocations = product.grid, shader.params, 64
    count, in_row = parts.shape[0] // matrices, parts.shape[2] // 4
    shader.element_type(FLOAT32)
    shader.function(*float_reader("parts4", shader, parts.value))
    MatrixWriter(shader, group, product.grid, columns % 4 == 0).write()
    params.words(rows=rows, columns=columns, parts=count, vectors=matrices * rows * in_row)
    shader.constants(INVOCATIONS=invocations)
    shader.constants(MATRIX_AXIS=params.axis(rows * in_row), ROW_AXIS=params.axis(in_row))
    workgroups = ceil_div(matrices * rows * in_row, invocations)
    return shader.launches("product_parts.wgsl", workgroups, 4 * invocations * count * STEP_COST)


@dataclass(frozen=True)
class Thin(Variant):
    """A product with few rows, which reads its operands without staging them."""

    # The size of a workgroup's output tile. It has 1 or 4 rows.
    rows: int
    columns: int
    # How many invocations share the depth of each output.
    split_k: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product, tile = as_product(_anchor(group)), (self.rows, self.columns)
        shader.constants(SPLIT_K=self.split_k, WHOLE_STEPS=product.depth % 4 == 0)
        return _launches(
            shader, group, product, "product_thin.wgsl", tile, ("depth", product.b.closer_axis)
        )


@dataclass(frozen=True)
class Vector(Variant):
    """A matrix-vector product with a packed weight.

    Each workgroup computes `columns` outputs of one row, and `split_k` invocations share the depth
    of each output.
    """

    columns: int
    split_k: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product = as_product(_anchor(group))
        assert isinstance(product.b, PackedSide)
        _declare_norm_and_gate(shader, _anchor(group))
        shader.constants(SPLIT_K=self.split_k, STEP=min(product.b.packing.block_size, 32))
        tile = (1, self.columns)
        return _launches(shader, group, product, "product_vector.wgsl", tile, ("depth", "lines"))


@dataclass(frozen=True)
class Direct(Variant):
    """A product for software adapters, which keeps its tile in registers and has no barrier."""

    # The rows of a workgroup's output tile, which is 64 columns wide.
    rows: int
    # Whether to run the epilogue as a second kernel. Layers with different epilogues then share the
    # product's shader, which takes longer to compile than the epilogue's.
    epilogue_apart: bool = False

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        if self.epilogue_apart:
            return _through_a_workspace(shader, group, 1, self._launches)
        return self._launches(shader, group, as_product(_anchor(group)))

    def _launches(self, shader: Shader, group: Group, product: Product) -> list[Launch]:
        directions = self._direction(product.a, "depth"), self._direction(product.b)
        # Specialise on the depth's alignment only for quantised, packed or channels-last operands.
        # Any other depth may be a sequence length, and a new length should not compile a new
        # shader.
        is_fixed = "depth" in directions or isinstance(product.b, PackedSide)
        shader.constants(WHOLE_STEPS=is_fixed and product.depth % 4 == 0)
        return _launches(shader, group, product, "product_direct.wgsl", (self.rows, 64), directions)

    def _direction(self, side: Side | PackedSide | WindowSide, only: Direction = None) -> Direction:
        """The axis along which to load four elements at once, or None to load them singly.

        Only quantised integers and channels-last images get a direction. A packed weight needs
        none, because it has its own loader. If `only` is given, no other axis is considered.
        """
        if isinstance(side, WindowSide):
            return "depth"
        direction = only or side.closer_axis
        if isinstance(side, Side) and side.decoding and side.has_vec4s(direction):
            return direction if direction == "lines" or side.depth.size % 4 == 0 else None
        return None


@dataclass(frozen=True)
class Integer(Variant):
    """A product of integers, in which each invocation computes a 4 × 4 block."""

    columns: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product = as_product(_anchor(group))
        return _launches(shader, group, product, "product_integer.wgsl", (4, self.columns))


def _anchor(group: Group) -> Node:
    assert group.anchor
    return group.anchor


def _declare_norm_and_gate(shader: Shader, anchor: Node) -> None:
    """Declare what product_vector.wgsl needs for a fused RMS norm and a SwiGLU-style gate."""
    assert isinstance(anchor.op, PackedProduct)
    op = anchor.op if isinstance(anchor.op, RowProduct) else RowProduct(anchor.op.packing)
    shader.constants(NORMALISED=op.eps is not None, GATED=op.gate is not None)
    if op.eps is not None:
        shader.params.number(op.eps, "eps")
        shader.function(*float_reader("gains4", shader, anchor.inputs[-1]))
    if op.gate:
        shader.params.words(first_gate=op.columns[0], first_gated=op.columns[1])
        arguments = "".join(f", {shader.params.number(x)}" for x in op.gate.arguments)
        shader.function("gate(x: f32) -> f32", f"{op.gate.function}(x{arguments})")


def _launches(
    shader: Shader,
    group: Group,
    product: Product,
    kernel: str,
    tile: tuple[int, int],
    directions: tuple[Direction, Direction] = (None, None),
    parts: int = 1,
    **structure: Hashable,
) -> list[Launch]:
    """Generate what all product kernels need, and return the launches of `kernel`.

    If the depth is split into several `parts`, each part writes its own output matrix.
    """
    (a, b, rows, columns), (tile_rows, tile_columns) = product, tile
    matrices = product.matrices * parts
    sides = list(zip("ab", (a, b), directions))
    buffers = [side.bind(shader, name, direction) for name, side, direction in sides]
    # A kernel that loads its operands singly gains nothing from a vec4 epilogue. Using one would
    # also compile a second shader for widths that are not a multiple of four.
    vec4 = any(directions) and columns % 4 == 0
    dtype = _anchor(group).dtype
    shader.element_type(dtype)
    MatrixWriter(shader, group, (matrices, rows, columns), vec4).write()
    row_tiles, column_tiles = ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)
    shader.constants(TILE_ROWS=tile_rows, TILE_COLUMNS=tile_columns)
    shader.constants(PACKED=isinstance(b, PackedSide), B_IS_IMAGE=b.windows is not None)
    shader.constants(A_IS_IMAGE=a.windows is not None)
    shader.constants(A_ALONG_DEPTH=directions[0] == "depth", B_ALONG_DEPTH=directions[1] == "depth")
    shader.params.words(rows=rows, columns=columns, depth=product.depth)
    shader.params.words(row_tiles=row_tiles, column_tiles=column_tiles)
    operands = tuple(
        side.accessors(shader, name, buffer, direction)
        for (name, side, direction), buffer in zip(sides, buffers)
        if isinstance(side, Side)
    )
    term_cost = 2 if is_float(dtype) else _INTEGER_TERM_COST
    cost = term_cost * tile_rows * tile_columns * ceil_div(product.depth, parts)
    workgroups = matrices * row_tiles * column_tiles
    return shader.launches(kernel, workgroups, cost, operands=operands, **structure)


# The cost of one multiply-add of integers. A 64-bit multiplication is built from 16-bit pieces.
_INTEGER_TERM_COST = 16

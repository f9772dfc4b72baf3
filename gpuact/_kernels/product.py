"""The kernels of matrix products, and of convolutions that are tiled as products.

`product_choice.py` says which of them suit a product.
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
    """Tiles that are staged in workgroup memory."""

    # A team has side × side invocations.
    side: int
    # The blocks of 4 × 4 that each invocation sums: 1, 2 (one above the other) or 4.
    blocks: int = 1
    # The teams that share the depth: 1, or 4 if they are of 8 × 8 with one block each.
    teams: int = 1
    # The workgroups that share the depth. With more than one, a second kernel adds their sums.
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
    """`sums` stores so many parts of the depth, which a second kernel adds before the epilogue."""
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
    """For a few rows, with nothing staged."""

    # 1 or 4.
    rows: int
    columns: int
    split_k: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product, tile = as_product(_anchor(group)), (self.rows, self.columns)
        shader.constants(SPLIT_K=self.split_k, WHOLE_STEPS=product.depth % 4 == 0)
        return _launches(
            shader, group, product, "product_thin.wgsl", tile, ("depth", product.b.closer_axis)
        )


@dataclass(frozen=True)
class Vector(Variant):
    """One row at a time, times a packed weight."""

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
    """A tile in registers, with no barrier."""

    rows: int
    # Whether the epilogue is a kernel of its own, so that all layers share the larger shader.
    epilogue_apart: bool = False

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        if self.epilogue_apart:
            return _through_a_workspace(shader, group, 1, self._launches)
        return self._launches(shader, group, as_product(_anchor(group)))

    def _launches(self, shader: Shader, group: Group, product: Product) -> list[Launch]:
        directions = self._direction(product.a, "depth"), self._direction(product.b)
        # Any other depth may be a sequence's length, and a new one should compile nothing.
        is_fixed = "depth" in directions or isinstance(product.b, PackedSide)
        shader.constants(WHOLE_STEPS=is_fixed and product.depth % 4 == 0)
        return _launches(shader, group, product, "product_direct.wgsl", (self.rows, 64), directions)

    def _direction(self, side: Side | PackedSide | WindowSide, only: Direction = None) -> Direction:
        """Where one load gives four codes or channels. Other floats are always gathered."""
        if isinstance(side, WindowSide):
            return "depth"
        direction = only or side.closer_axis
        if isinstance(side, Side) and side.decoding and side.has_vec4s(direction):
            return direction if direction == "lines" or side.depth.size % 4 == 0 else None
        return None


@dataclass(frozen=True)
class Integer(Variant):
    columns: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product = as_product(_anchor(group))
        return _launches(shader, group, product, "product_integer.wgsl", (4, self.columns))


def _anchor(group: Group) -> Node:
    assert group.anchor
    return group.anchor


def _declare_norm_and_gate(shader: Shader, anchor: Node) -> None:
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
    """With several `parts` of the depth, each has an output matrix of its own."""
    (a, b, rows, columns), (tile_rows, tile_columns) = product, tile
    matrices = product.matrices * parts
    sides = list(zip("ab", (a, b), directions))
    buffers = [side.bind(shader, name, direction) for name, side, direction in sides]
    # A kernel that gathers its operands gains nothing from a vec4 epilogue, and would be compiled
    # again for lengths of another alignment.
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


# A 64-bit multiplication is put together from 16-bit pieces.
_INTEGER_TERM_COST = 16

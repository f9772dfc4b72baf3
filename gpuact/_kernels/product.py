"""The kernels of matrix products, and of convolutions that are tiled as products."""

from dataclasses import dataclass

from gpuact._core.dtypes import is_float
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import MatrixWriter
from gpuact._kernels.operands import Direction, PackedSide, Product, Side, as_product, float_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.sliding import describe_windows
from gpuact._kernels.variant import Variant, default_first
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node
from gpuact._ops.packed import PackedProduct, RowProduct


@dataclass(frozen=True)
class Tiled(Variant):
    """Square tiles, staged in workgroup memory."""

    # A team has side × side invocations, and each has blocks × blocks blocks of 4 × 4.
    side: int
    blocks: int = 1
    # The teams that share the depth: 1, or 4 if they are of 8 × 8.
    split_k: int = 1

    @property
    def size(self) -> int:
        return 4 * self.side * self.blocks

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = _anchor(group)
        op, product = anchor.op, as_product(anchor)
        directions = product.a.closer_axis, None if isinstance(op, Conv) else product.b.closer_axis
        shader.constants(SIDE=self.side, BLOCKS=self.blocks, SPLIT_K=self.split_k)
        shader.constants(CONVOLUTION=isinstance(op, Conv))
        if isinstance(op, Conv):
            describe_windows(shader, op, anchor.inputs[0].view)
            shader.constants(
                OUTPUT_WIDTH_AXIS=shader.params.axis(anchor.shape[-1]),
                TAPS_X_AXIS=shader.params.axis(op.columns.taps),
                TAPS_Y_AXIS=shader.params.axis(op.rows.taps),
            )
        return _launches(
            shader, group, product, "product_tiled.wgsl", (self.size, self.size), directions
        )


@dataclass(frozen=True)
class Thin(Variant):
    """For a few rows, with nothing staged."""

    # 1 or 4.
    rows: int
    columns: int
    split_k: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product, tile = as_product(_anchor(group)), (self.rows, self.columns)
        shader.constants(SPLIT_K=self.split_k)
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

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        product = as_product(_anchor(group))
        directions = _direction_of_words(product.a, "depth"), _direction_of_words(product.b)
        return _launches(shader, group, product, "product_direct.wgsl", (self.rows, 64), directions)


def _direction_of_words(side: Side | PackedSide, only: Direction = None) -> Direction:
    """Where one load gives four codes. Floats are gathered, whatever their alignment."""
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
) -> list[Launch]:
    (a, b, rows, columns), (tile_rows, tile_columns) = product, tile
    sides = list(zip("ab", (a, b), directions))
    buffers = [side.bind(shader, name, direction) for name, side, direction in sides]
    # A kernel that gathers its operands gains nothing from a vec4 epilogue, and would be compiled
    # again for lengths of another alignment.
    vec4 = any(directions) and columns % 4 == 0
    dtype = _anchor(group).dtype
    shader.element_type(dtype)
    MatrixWriter(shader, group, (product.matrices, rows, columns), vec4).write()
    row_tiles, column_tiles = ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)
    shader.constants(TILE_ROWS=tile_rows, TILE_COLUMNS=tile_columns)
    shader.constants(PACKED=isinstance(b, PackedSide))
    shader.constants(A_ALONG_DEPTH=directions[0] == "depth", B_ALONG_DEPTH=directions[1] == "depth")
    shader.params.words(rows=rows, columns=columns, depth=product.depth)
    shader.params.words(row_tiles=row_tiles, column_tiles=column_tiles)
    operands = tuple(
        side.accessors(shader, name, buffer, direction)
        for (name, side, direction), buffer in zip(sides, buffers)
        if isinstance(side, Side)
    )
    term_cost = 2 if is_float(dtype) else _INTEGER_TERM_COST
    cost = term_cost * tile_rows * tile_columns * product.depth
    return shader.launches(
        kernel, product.matrices * row_tiles * column_tiles, cost, operands=operands
    )


# A 64-bit multiplication is put together from 16-bit pieces.
_INTEGER_TERM_COST = 16
_INTEGER = {"gpu": Integer(256), "software": Integer(64)}
_SMALL, _SMALL_SPLIT, _LARGER = Tiled(8), Tiled(8, split_k=4), (Tiled(16), Tiled(16, blocks=2))
# The columns of a thin tile, and the invocations that share the depth of each.
_THIN_SHAPES = ((256, 1), (32, 8), (32, 32))
_ENOUGH_TILES = 128
_MANY_ROWS = 64
# With four to an invocation, as many invocations as that many large tiles have.
_ENOUGH_COLUMNS = 4 * 256 * _ENOUGH_TILES
# From this depth on, split-K saves more steps than adding up the partial sums takes.
_SPLIT_K_DEPTH = 128


def prefers_tiles(anchor: Node, capabilities: Capabilities) -> bool:
    """With few rows, a tile in workgroup memory would be mostly empty."""
    rows = anchor.shape[2 if isinstance(anchor.op, Conv) else -2]
    return capabilities.family == "gpu" and rows > 8


def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    if not is_float(anchor.dtype):
        return default_first(_INTEGER[capabilities.family], _INTEGER.values())
    product = as_product(anchor)
    tiled, thin = _tiled_variants(product), _thin_variants(product)
    # Rows are often a sequence length, and a software adapter takes long over each new shader.
    direct: list[Variant] = [Direct(1 if product.rows == 1 else 16)]
    if isinstance(product.b, Side) and product.b.decoding and product.rows >= _MANY_ROWS:
        # More rows share the work of decoding.
        direct.insert(0, Direct(32))
    if capabilities.family == "software":
        return direct + tiled + thin
    return (tiled + thin if prefers_tiles(anchor, capabilities) else thin + tiled) + direct


def packed_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    product = as_product(anchor)
    unsplit, split, deeply_split = Vector(64, 1), Vector(32, 8), Vector(32, 32)
    tiled = _tiled_variants(product)
    default: Variant
    if capabilities.family == "software":
        default = unsplit if product.rows <= 4 else Direct(16)
    elif prefers_tiles(anchor, capabilities):
        default = tiled[0]
    else:
        # A GPU reaches its bandwidth only with tens of thousands of invocations loading at once.
        default = split if product.rows * product.columns >= _ENOUGH_COLUMNS // 8 else deeply_split
    for_many_rows = [] if isinstance(anchor.op, RowProduct) else [Direct(16), *tiled]
    return default_first(default, [unsplit, split, deeply_split, *for_many_rows])


def tiled_variants(convolution: Node) -> list[Variant]:
    return _tiled_variants(as_product(convolution))


def _tiled_variants(product: Product) -> list[Variant]:
    """A larger tile makes more of each load, if there are still enough of them to fill a GPU."""
    count, rows, columns = product.matrices, product.rows, product.columns
    tiles = count * ceil_div(rows, _SMALL.size) * ceil_div(columns, _SMALL.size)
    wants_split = tiles < 4 * _ENOUGH_TILES and product.depth >= _SPLIT_K_DEPTH
    default = _SMALL_SPLIT if wants_split else _SMALL
    for larger in _LARGER:
        fills_a_gpu = count * rows * columns >= _ENOUGH_TILES * larger.size**2
        if fills_a_gpu and larger.size <= min(rows, columns):
            default = larger
    return default_first(default, (_SMALL, _SMALL_SPLIT, *_LARGER))


def _thin_variants(product: Product) -> list[Variant]:
    """Split-K is also the only way to coalesce the loads of a side that runs along the depth."""
    unsplit, split, deeply_split = (
        Thin(1 if product.rows == 1 else 4, *shape) for shape in _THIN_SHAPES
    )
    has_few_columns = product.matrices * product.columns < _ENOUGH_COLUMNS
    default = unsplit
    if (product.b.closer_axis == "depth" or has_few_columns) and product.depth >= _SPLIT_K_DEPTH:
        default = deeply_split if product.depth >= 4 * _SPLIT_K_DEPTH else split
    return default_first(default, (unsplit, split, deeply_split))

"""Lists the kernel variants for a matrix product, with the default first."""

from dataclasses import replace

from gpuact._core.dtypes import is_float
from gpuact._core.launch import Capabilities
from gpuact._kernels.operands import Product, as_product
from gpuact._kernels.product import Direct, Integer, Thin, Vector
from gpuact._kernels.tile_choice import tiled_variants
from gpuact._kernels.variant import Variant, default_first, variants_for
from gpuact._ops.channels_last import ChannelsLastConv
from gpuact._ops.node import Node
from gpuact._ops.packed import RowProduct

_INTEGER = {"gpu": Integer(256), "software": Integer(64)}
# The (columns, split_k) of each `Thin` variant.
_THIN_SHAPES = ((256, 1), (32, 8), (32, 32))
# 52 rows, a multiple of four, are just enough for the 7 × 7 pixels of an image model's last layers.
_SHORT, _TALL, _TALLEST = Direct(16), Direct(32), Direct(52)
# A taller tile runs faster, but takes seconds to compile on a software adapter. Use it only if the
# right operand has at least this many elements.
_LARGE_SIDE = 2**12
# At four columns per invocation, this many columns keep a large GPU busy without split-K.
_ENOUGH_COLUMNS = 2**17
# The least depth (the summed axis, K) at which split-K pays for adding up its partial sums.
_SPLIT_K_DEPTH = 128
# Up to this depth, a GPU spends longer storing the results than computing them. Staging tiles in
# workgroup memory then helps only if the loads would not coalesce without it.
_SHALLOW_DEPTH = 48
# With this many rows or fewer, a tile in workgroup memory would be mostly empty.
_FEW_ROWS = 8


def prefers_tiles(product: Product, capabilities: Capabilities) -> bool:
    is_shallow = product.depth <= _SHALLOW_DEPTH and product.b.closer_axis != "depth"
    return capabilities.family == "gpu" and product.rows > _FEW_ROWS and not is_shallow


def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    if not is_float(anchor.dtype):
        return default_first(_INTEGER[capabilities.family], _INTEGER.values())
    product = as_product(anchor)
    tiled, thin = tiled_variants(product, capabilities), _thin_variants(product)
    direct: list[Variant] = [Direct(1)] if product.rows == 1 else _direct_variants(product)
    if capabilities.family == "software":
        return direct + tiled + thin
    return (tiled + thin if prefers_tiles(product, capabilities) else thin + tiled) + direct


def packed_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    """The variants for a product with a packed weight, with the default first."""
    product = as_product(anchor)
    unsplit, split, deeply_split = Vector(64, 1), Vector(32, 8), Vector(32, 32)
    tiled = tiled_variants(product, capabilities)
    default: Variant
    if capabilities.family == "software":
        default = unsplit if product.rows <= 4 else _direct_variants(product)[0]
    elif product.rows > _FEW_ROWS:
        default = tiled[0]
    else:
        # A GPU reaches its bandwidth only with tens of thousands of invocations loading at once.
        default = split if product.rows * product.columns >= _ENOUGH_COLUMNS // 8 else deeply_split
    # Only `Vector` implements the norm and the gate that a `RowProduct` fuses.
    wide = [] if isinstance(anchor.op, RowProduct) else [*_direct_variants(product), *tiled]
    return default_first(default, [unsplit, split, deeply_split, *wide])


@variants_for(ChannelsLastConv)
def _convolution_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    # A separate epilogue needs a float32 copy of the output, which should fit in one binding.
    fits = 4 * anchor.size <= capabilities.binding_bytes
    return _by_family([replace(_TALLEST, epilogue_apart=fits), _TALL], anchor, capabilities)


def winograd_variants(products: Node, capabilities: Capabilities) -> list[Variant]:
    return _by_family([_TALL, _TALLEST], products, capabilities)


def _by_family(direct: list[Variant], anchor: Node, capabilities: Capabilities) -> list[Variant]:
    tiled = tiled_variants(as_product(anchor), capabilities)
    return direct + tiled if capabilities.family == "software" else tiled + direct


def _direct_variants(product: Product) -> list[Variant]:
    """The `Direct` variants, with the default first.

    The default ignores sizes that may be a sequence length, so that a new length compiles no new
    shader. Those sizes are the number of rows and, in a batched product, every dimension.
    """
    is_large = product.matrices == 1 and product.depth * product.columns >= _LARGE_SIDE
    return default_first(_TALL if is_large else _SHORT, (_SHORT, _TALL, _TALLEST))


def _thin_variants(product: Product) -> list[Variant]:
    """The `Thin` variants, with the default first.

    A deep product uses split-K if it has too few columns to fill a GPU. It also does if the right
    operand is contiguous along the depth, because only split-K makes those loads coalesce.
    """
    unsplit, split, deeply_split = (
        Thin(1 if product.rows == 1 else 4, *shape) for shape in _THIN_SHAPES
    )
    has_few_columns = product.matrices * product.columns < _ENOUGH_COLUMNS
    default = unsplit
    if (product.b.closer_axis == "depth" or has_few_columns) and product.depth >= _SPLIT_K_DEPTH:
        default = deeply_split if product.depth >= 4 * _SPLIT_K_DEPTH else split
    return default_first(default, (unsplit, split, deeply_split))

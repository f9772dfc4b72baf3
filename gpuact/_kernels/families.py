"""Lists the kernel variants for a group of fused ops, and lowers the chosen one to launches.

Eager calls, compiled functions and models all generate their kernels through this module. A group's
"anchor" is its one op that is not pointwise, if it has one, and it decides the kernel.
"""

from gpuact._core.launch import Capabilities, Launch
from gpuact._graph.group import Group
from gpuact._graph.memory import Memory

# Importing these modules registers their ops in `OFFERS`.
from gpuact._kernels import (  # noqa: F401
    attention,
    code_range,
    determinant,
    fourier,
    linear_attention,
    pointwise,
    product_choice,
    recurrence,
    rows,
    sampling,
    segments,
    sliding,
    sort,
    suppress,
    winograd,
)
from gpuact._kernels.operands import as_product
from gpuact._kernels.shader import Shader
from gpuact._kernels.tile_choice import tiled_variants
from gpuact._kernels.variant import OFFERS, Variant
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.node import Kind
from gpuact._ops.packed import PackedProduct


def variants(group: Group, capabilities: Capabilities) -> list[Variant]:
    """Every way to compute the group with these capabilities. The first is the default."""
    anchor = group.anchor
    if anchor is None:
        return pointwise.variants(capabilities)
    if offer := OFFERS.get(type(anchor.op)):
        return offer(anchor, capabilities)
    if anchor.op.kind is Kind.REDUCTION:
        return rows.variants(group, anchor, capabilities)
    if isinstance(anchor.op, MatMul):
        return product_choice.variants(anchor, capabilities)
    if isinstance(anchor.op, PackedProduct):
        return product_choice.packed_variants(anchor, capabilities)
    windows = sliding.variants(anchor, capabilities)
    if not isinstance(anchor.op, Conv):
        return windows
    product = as_product(anchor)
    tiles = tiled_variants(product, capabilities)
    prefers_tiles = product_choice.prefers_tiles(product, capabilities)
    return tiles + windows if prefers_tiles else windows + tiles


def lower(
    group: Group, variant: Variant, memory: Memory, capabilities: Capabilities
) -> list[Launch]:
    """Generate the variant's shaders for the group, and return their launches.

    Each kernel is one launch, unless it exceeds a limit on workgroups, binding size or run time.
    """
    return variant.lower(Shader(group.label, memory, capabilities), group)

"""Winograd convolution in three kernels: input transform, 16 matrix products, output transform."""

import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import MatrixWriter
from gpuact._kernels.operands import float_reader
from gpuact._kernels.product import Tiled
from gpuact._kernels.product_choice import winograd_variants
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, storing, variants_for, workspace
from gpuact._kernels.windows import Windows
from gpuact._ops.channels_last import WinogradConv
from gpuact._ops.node import Node, make
from gpuact._ops.packed import PackedProduct, Packing

# The transformed image is four times the size of the original. A large image is therefore processed
# in batches of tiles, so that each temporary buffer stays near this size.
_WORKSPACE_BYTES = 2**24
_INVOCATIONS = 64


@dataclass(frozen=True)
class Winograd(Variant):
    # The variant that computes the 16 matrix products.
    products: Variant

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor, launches = group.anchor, []
        assert anchor
        tiles, step = math.prod(_tiles(anchor)), _tiles_at_a_time(anchor)
        for first in range(0, tiles, step):
            products = _products(anchor, min(step, tiles - first))
            transformed = products.inputs[0].node
            before, between, after = (shader.another(transformed, products) for _ in range(3))
            launches += _transform_image(before, anchor, transformed, first)
            launches += self.products.lower(between, storing(products))
            after.constants(UNROLLED=isinstance(self.products, Tiled))
            launches += _transform_back(after, group, products, first)
        return launches


def _tiles(anchor: Node) -> tuple[int, int, int]:
    """Return the number of images, and the number of 2 × 2 output tiles down and across each."""
    batch, height, width, _ = anchor.shape
    return batch, ceil_div(height, 2), ceil_div(width, 2)


def _tiles_at_a_time(anchor: Node) -> int:
    tile_bytes = 16 * max(anchor.inputs[0].shape[-1], anchor.shape[-1]) * FLOAT32.itemsize
    tiles = math.prod(_tiles(anchor))
    return ceil_div(tiles, ceil_div(tiles * tile_bytes, _WORKSPACE_BYTES))


def _products(anchor: Node, tiles: int) -> Node:
    image, weights = anchor.inputs
    sides = workspace((16, tiles, image.shape[-1])).value, weights
    return make(PackedProduct(Packing()), sides, (16, tiles, anchor.shape[-1]), FLOAT32).node


def _transform_image(shader: Shader, anchor: Node, transformed: Node, first: int) -> list[Launch]:
    shader.function(*float_reader("image4", shader, anchor.inputs[0]))
    name = shader.bind(transformed, vec4=True, write=True)
    shader.procedure("store4(offset: u32, values: vec4<f32>)", f"{name}_write4(offset, values, 4u)")
    Windows.of(anchor).describe(shader)
    return _launches(shader, "winograd_input.wgsl", anchor, transformed, first)


def _transform_back(shader: Shader, group: Group, products: Node, first: int) -> list[Launch]:
    anchor = group.anchor
    assert anchor
    batch, height, width, filters = anchor.shape
    shader.element_type(FLOAT32)
    shader.function(*float_reader("products4", shader, products.value))
    MatrixWriter(shader, group, (1, batch * height * width, filters), vec4=True).write()
    shader.params.words(rows=batch * height * width, columns=filters)
    shader.params.words(output_height=height, output_width=width)
    return _launches(shader, "winograd_output.wgsl", anchor, products, first)


def _launches(shader: Shader, kernel: str, anchor: Node, stack: Node, first: int) -> list[Launch]:
    (_, tiles, channels), (_, down, across), params = stack.shape, _tiles(anchor), shader.params
    params.words(first_tile=first, matrix_size=tiles * channels)
    shader.constants(INVOCATIONS=_INVOCATIONS, VECTOR_AXIS=params.axis(channels // 4))
    shader.constants(TILES_ACROSS_AXIS=params.axis(across), TILES_DOWN_AXIS=params.axis(down))
    workgroups = ceil_div(tiles * channels // 4, _INVOCATIONS)
    return shader.launches(kernel, workgroups, _INVOCATIONS * 128 * STEP_COST)


@variants_for(WinogradConv)
def _variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    """One variant for each product kernel, except those that split K across workgroups.

    Such a split needs another temporary buffer, whose slot would clash with the two that hold the
    transformed image and the products.
    """
    offered = winograd_variants(_products(anchor, _tiles_at_a_time(anchor)), capabilities)
    return [Winograd(x) for x in offered if not isinstance(x, Tiled) or x.parts == 1]

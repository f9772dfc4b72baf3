"""The two sides of a product, as stacks of matrices, and their accessors."""

import math
from typing import Literal, NamedTuple, TypeAlias

from gpuact._core.dtypes import UINT8
from gpuact._core.view import View
from gpuact._kernels.shader import Shader
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.node import Node, Value
from gpuact._ops.packed import PackedProduct, Packing, Piece

# The axis along which a kernel loads four elements at once. None if it gathers them by itself.
Direction: TypeAlias = Literal["depth", "lines"] | None


class Accessors(NamedTuple):
    """All that product_operands.wgsl knows of one side. Most of the strings are WGSL."""

    name: str
    buffer: str
    vec4: bool
    runs_along: Direction
    start: str
    line_stride: str
    depth_offset: str
    times_scale: str


class Side(NamedTuple):
    """A line is a row of the left side, or a column of the right one."""

    node: Node
    # The offset of each matrix.
    starts: View
    line_stride: int
    # The axes that are summed.
    depth: View
    scale: float = 1.0

    @property
    def closer_axis(self) -> Direction:
        strides = self.depth.coalesced().strides
        return "depth" if strides and abs(strides[-1]) <= abs(self.line_stride) else "lines"

    def bind(self, shader: Shader, direction: Direction) -> str:
        return shader.bind(self.node, vec4=direction is not None and self._has_vec4s(direction))

    def accessors(self, shader: Shader, name: str, buffer: str, direction: Direction) -> Accessors:
        params, depth = shader.params, self.depth.coalesced()
        if len(depth.shape) > 1:
            depth_offset = params.offset((depth,), "k")
        else:
            depth_offset = f"k * {params.stride((depth.strides or self.depth.strides)[0])}"
        return Accessors(
            name,
            buffer,
            shader.uses_vec4(self.node),
            direction,
            params.offset((self.starts,), "matrix"),
            params.stride(self.line_stride),
            depth_offset,
            "" if self.scale == 1 else f" * {params.number(self.scale)}",
        )

    def _has_vec4s(self, direction: Direction) -> bool:
        """Whether each run of four in that direction is one aligned vector."""
        depth = self.depth.coalesced()
        if len(depth.shape) != 1:
            return False
        step, other = depth.strides[0], self.line_stride
        if direction == "lines":
            step, other = other, step
        jumps = (other, self.starts.offset, *self.starts.coalesced().strides)
        return step == 1 and all(jump % 4 == 0 for jump in jumps)


class PackedSide(NamedTuple):
    """A right side that product_packed.wgsl loads."""

    piece: Piece
    packing: Packing

    @property
    def closer_axis(self) -> Direction:
        return "lines"

    def bind(self, shader: Shader, direction: Direction) -> str:
        """Nothing else reads a packed array in the same kernel, so its loaders are written here."""
        bits, block_size = self.packing
        shader.constants(BITS=bits, BLOCK_SIZE=block_size)
        if not bits:
            shader.function(*float_reader("floats4", shader, self.piece[0]))
            return ""
        codes, scales, *zero_points = self.piece
        name = shader.bind(codes.node, vec4=True)
        shader.function(
            "codes4(offset: u32) -> vec4<u32>", f"{name}_unit((offset + params.{name}_start) / 4u)"
        )
        shader.function(*float_reader("scales4", shader, scales))
        if zero_points:
            shader.function(*float_reader("zero_points4", shader, zero_points[0]))
        else:
            shader.function("zero_points4(offset: u32) -> vec4<f32>", f"vec4({2 ** (bits - 1)}.0f)")
        return ""


def float_reader(function: str, shader: Shader, array: Value) -> tuple[str, str]:
    """The signature and the result of a function that reads four elements as floats."""
    name = shader.bind(array.node, vec4=True)
    result = f"{name}_read4(offset)"
    if array.dtype == UINT8:
        word = f"{name}_unit((offset + params.{name}_start) / 4u)"
        result = f"vec4<f32>(vec4<i32>(unpack8({word})))"
    return f"{function}(offset: u32) -> vec4<f32>", result


class Product(NamedTuple):
    a: Side
    b: Side | PackedSide
    rows: int
    columns: int

    @property
    def matrices(self) -> int:
        return self.a.starts.size

    @property
    def depth(self) -> int:
        return self.a.depth.size


def as_product(anchor: Node) -> Product:
    """A convolution is the product of its weights and the windows of its image."""
    if isinstance(anchor.op, Conv):
        (images, x), (weights, w) = anchor.inputs
        a = Side(weights, w.axes(0, 1, w.offset).expand(x.shape[:2]), w.strides[1], w.axes(2, None))
        b = Side(images, x.axes(0, 2, x.offset), 0, x.axes(2, 3))
        return Product(a, b, w.shape[1], math.prod(anchor.shape[3:]))
    if isinstance(anchor.op, PackedProduct):
        left, x = anchor.inputs[0]
        a = Side(left, x.axes(0, 0, x.offset), x.strides[0], x.axes(1, None))
        return Product(a, PackedSide(anchor.op.piece(anchor), anchor.op.packing), *anchor.shape)
    assert isinstance(anchor.op, MatMul)
    (left, x), (right, y) = anchor.inputs
    a = Side(left, x.axes(0, -2, x.offset), x.strides[-2], x.axes(-1, None), anchor.op.scales[0])
    b = Side(right, y.axes(0, -2, y.offset), y.strides[-1], y.axes(-2, -1), anchor.op.scales[1])
    return Product(a, b, anchor.shape[-2], anchor.shape[-1])

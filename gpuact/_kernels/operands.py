"""The two sides of a product, as stacks of matrices, and their accessors."""

import math
from typing import Literal, NamedTuple, TypeAlias

from gpuact._core.view import View
from gpuact._kernels.shader import Shader
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.node import Node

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


class Product(NamedTuple):
    a: Side
    b: Side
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
    assert isinstance(anchor.op, MatMul)
    (left, x), (right, y) = anchor.inputs
    a = Side(left, x.axes(0, -2, x.offset), x.strides[-2], x.axes(-1, None), anchor.op.scales[0])
    b = Side(right, y.axes(0, -2, y.offset), y.strides[-1], y.axes(-2, -1), anchor.op.scales[1])
    return Product(a, b, anchor.shape[-2], anchor.shape[-1])

"""Describes the two operands of a matrix product, and generates their WGSL accessors.

Each operand, or "side", is a stack of matrices. The "depth" is the summed axis, K. A "line" is a
row of the left side or a column of the right side, so one piece of code serves both sides. A
convolution is treated as a product in which one side is the windows of an image.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from gpuact._core.dtypes import UINT8, is_float
from gpuact._core.view import View
from gpuact._graph.decode import decoding_of
from gpuact._kernels.shader import Shader
from gpuact._kernels.windows import Windows
from gpuact._ops.channels_last import ChannelsLastConv
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul, transposed
from gpuact._ops.node import Node, Scalar, Value
from gpuact._ops.packed import PackedProduct, Packing, Piece, len_of

# The axis along which a kernel loads four elements at once. None means that the kernel loads one
# element at a time.
Direction: TypeAlias = Literal["depth", "lines"] | None


class Accessors(NamedTuple):
    """What product_operands.wgsl needs to generate one side's accessors. Most strings are WGSL."""

    name: str
    buffer: str
    vec4: bool
    runs_along: Direction
    start: str
    line_stride: str
    depth_offset: str
    widen: str
    # Whether the lines are windows of an image, which product_im2col.wgsl loads.
    is_image: bool


class ByLine(NamedTuple):
    """A quantisation parameter, a scale or a zero point, with one value for each line of a side."""

    node: Node
    starts: View
    line_stride: int

    def term(self, shader: Shader, sign: str, neutral: float) -> str:
        """WGSL that applies the parameter with the operator `sign`, such as ` * scale`.

        It may refer to `matrix` and `line`. It is empty if the parameter is the scalar `neutral`.
        """
        params, op = shader.params, self.node.op
        if isinstance(op, Scalar):
            if op.number == neutral:
                return ""
            number = params.scalar(op)
        else:
            offset = params.word(self.starts.offset)
            if any(self.starts.coalesced().strides):
                offset = params.offset((self.starts,), "matrix")
            if self.line_stride:
                offset += f" + line * {params.stride(self.line_stride)}"
            number = f"{shader.bind(self.node)}_read({offset})"
        return f" {sign} {as_float(self.node)}({number})"


def as_float(node: Node) -> str:
    """The name of the WGSL function that converts a loaded element of the node to f32."""
    return "f32" if is_float(node.dtype) else "code_as_float"


class Side(NamedTuple):
    """An operand of a product that is read through strides."""

    node: Node
    # A view with an element for each matrix, at the offset where that matrix starts.
    starts: View
    line_stride: int
    # The axes that are summed.
    depth: View
    # A constant factor, applied to each element as it is loaded.
    scale: float = 1.0
    # If the node holds quantised integers: their zero point and their scale.
    decoding: tuple[ByLine, ByLine] | None = None
    # Set if the lines are the windows of an image.
    windows: Windows | None = None

    @property
    def closer_axis(self) -> Direction:
        """The axis with the smaller stride, along which loads coalesce. None for windows."""
        if self.windows:
            return None
        strides = self.depth.coalesced().strides
        return "depth" if strides and abs(strides[-1]) <= abs(self.line_stride) else "lines"

    def bind(self, shader: Shader, name: str, direction: Direction) -> str:
        self.declare_decoding(shader, name)
        if self.windows:
            self.windows.describe_for_a_product(shader)
            shader.constants(TAPS_Y=self.windows.op.rows.taps, TAPS_X=self.windows.op.columns.taps)
        return shader.bind(self.node, vec4=direction is not None and self.has_vec4s(direction))

    def declare_decoding(self, shader: Shader, name: str) -> None:
        """Generate `<name>_decoded`, which applies the side's zero point and scales, if any."""
        result = "x"
        if self.decoding:
            zero_point, scale = self.decoding
            result = f"(x{zero_point.term(shader, '-', 0)}){scale.term(shader, '*', 1)}"
        if self.scale != 1:
            result += f" * {shader.params.number(self.scale)}"
        shader.function(f"{name}_decoded(x: Element, matrix: u32, line: u32) -> Element", result)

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
            params.offset((self.starts,), "number"),
            params.stride(self.line_stride),
            depth_offset,
            as_float(self.node) if self.decoding else "Element",
            self.windows is not None,
        )

    def has_vec4s(self, direction: Direction) -> bool:
        """Whether each run of four elements along `direction` is one aligned vec4."""
        depth = self.depth.coalesced()
        if len(depth.shape) != 1:
            return False
        step, other = depth.strides[0], self.line_stride
        if direction == "lines":
            step, other = other, step
        jumps = (other, self.starts.offset, *self.starts.coalesced().strides)
        return step == 1 and all(jump % 4 == 0 for jump in jumps)


class PackedSide(NamedTuple):
    """A right side that is a packed weight (see _ops/packed.py). product_packed.wgsl loads it."""

    # The weight's arrays: its floats, or its quantised integers, scales and any zero points.
    piece: Piece
    packing: Packing
    # The arrays may hold a stack of matrices, as Winograd's weights do. Each is packed separately.
    matrices: int = 1
    windows: None = None

    @property
    def closer_axis(self) -> Direction:
        return "lines"

    def bind(self, shader: Shader, name: str, direction: Direction) -> str:
        """Bind the packed arrays, and generate their loaders.

        The loaders can be generated at once, unlike a `Side`'s accessors. Nothing else in the
        kernel reads these buffers, so no later binding can rule out vec4 loads.
        """
        bits, block_size = self.packing
        shader.constants(BITS=bits, BLOCK_SIZE=block_size)
        each = len_of(self.piece) // self.matrices
        columns = shader.params.word(each) if self.matrices > 1 else "0u"
        shader.function("columns_in_matrix() -> u32", columns)
        if not bits:
            shader.function(*float_reader("floats4", shader, self.piece[0]))
            return ""
        codes, scales, *zero_points = self.piece
        words = shader.bind(codes.node, vec4=True)
        shader.function(
            "codes4(offset: u32) -> vec4<u32>",
            f"{words}_unit((offset + params.{words}_start) / 4u)",
        )
        shader.function(*float_reader("scales4", shader, scales))
        if zero_points:
            shader.function(*float_reader("zero_points4", shader, zero_points[0]))
        else:
            shader.function("zero_points4(offset: u32) -> vec4<f32>", f"vec4({2 ** (bits - 1)}.0f)")
        return ""


class WindowSide(NamedTuple):
    """A left side made of the windows of a channels-last image. product_windows.wgsl loads it."""

    image: Value
    windows: Windows
    output_height: int
    depth: View
    starts: View = View((), ())

    @property
    def closer_axis(self) -> Direction:
        return "depth"

    def bind(self, shader: Shader, name: str, direction: Direction) -> str:
        shader.function(*float_reader("image4", shader, self.image))
        self.windows.describe_for_a_product(shader)
        shader.constants(OUTPUT_HEIGHT_AXIS=shader.params.axis(self.output_height))
        shader.constants(TAPS_X_AXIS=shader.params.axis(self.windows.op.columns.taps))
        shader.constants(CHANNEL_AXIS=shader.params.axis(self.image.shape[-1]))
        return ""


def float_reader(function: str, shader: Shader, array: Value) -> tuple[str, str]:
    """Bind `array`, and return the WGSL for a function that reads four of its elements as floats.

    The result is a signature and an expression, to pass to `Shader.function`.
    """
    assert array.view.offset == 0
    name = shader.bind(array.node, vec4=True)
    result = f"{name}_read4(offset)"
    if array.dtype == UINT8:
        word = f"{name}_unit((offset + params.{name}_start) / 4u)"
        result = f"vec4<f32>(vec4<i32>(unpack8({word})))"
    return f"{function}(offset: u32) -> vec4<f32>", result


class Product(NamedTuple):
    a: Side | WindowSide
    b: Side | PackedSide
    rows: int
    columns: int

    @property
    def matrices(self) -> int:
        return self.a.starts.size

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.matrices, self.rows, self.columns

    @property
    def depth(self) -> int:
        return self.a.depth.size


def as_product(anchor: Node) -> Product:
    """Describe a matmul or a convolution as a product of two stacks of matrices."""
    if isinstance(anchor.op, PackedProduct):
        a = _rows(anchor.inputs[0])
        packed = PackedSide(anchor.op.piece(anchor), anchor.op.packing, a.starts.size)
        return Product(a, packed, *anchor.shape[-2:])
    if isinstance(anchor.op, ChannelsLastConv):
        image, weight = anchor.inputs
        pixels = WindowSide(image, Windows.of(anchor), anchor.shape[1], weight.view.axes(1, 2))
        filters = PackedSide((weight,), Packing())
        return Product(pixels, filters, math.prod(anchor.shape[:3]), anchor.shape[3])
    if isinstance(anchor.op, Conv):
        weights, images = convolution_sides(anchor)
        images = images._replace(windows=Windows.of(anchor))
        return Product(weights, images, anchor.shape[2], math.prod(anchor.shape[3:]))
    assert isinstance(anchor.op, MatMul)
    a, b = (
        _side(anchor, position, layout)._replace(scale=anchor.op.scales[position])
        for position, layout in enumerate((_rows, _columns))
    )
    return Product(a, b, anchor.shape[-2], anchor.shape[-1])


def convolution_sides(anchor: Node) -> tuple[Side, Side]:
    """Return a convolution's weights and its images, as the two sides of a product."""

    def filters(weights: Value) -> Side:
        node, view = weights
        starts = view.axes(0, 1, view.offset).expand(anchor.shape[:2])
        return Side(node, starts, view.strides[1], view.axes(2, None))

    return _side(anchor, 1, filters), _side(anchor, 0, image_side)


def image_side(images: Value) -> Side:
    node, view = images
    return Side(node, view.axes(0, 2, view.offset), 0, view.axes(2, 3))


def _rows(x: Value) -> Side:
    node, view = x
    return Side(node, view.axes(0, -2, view.offset), view.strides[-2], view.axes(-1, None))


def _columns(x: Value) -> Side:
    return _rows(transposed(x))


def _side(anchor: Node, position: int, layout: Callable[[Value], Side]) -> Side:
    side, numbers = layout(anchor.inputs[position]), decoding_of(anchor, position)
    if numbers is None:
        return side
    zero_point, scale = (ByLine(x.node, x.starts, x.line_stride) for x in map(layout, numbers))
    return side._replace(decoding=(zero_point, scale))

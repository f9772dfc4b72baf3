"""Lets a model's products and convolutions take over the op that makes their operand.

That saves the op's dispatch and its buffer. Each rule does the same arithmetic in the same order,
so it cannot change what overflows. It would skip the rounding of a float16 operand, though, and so
this pass is not for compiled functions, which promise the results of eager calls.
"""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._graph.one_row import fuse_one_row_products
from gpuact._graph.rewrite import rewrite, with_inputs
from gpuact._ops.constant import is_constant
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.node import Copy, Node, Scalar, Value, make, reshape
from gpuact._ops.pad import Pad
from gpuact._ops.pointwise import Call


def absorb_operands(outputs: Sequence[Value]) -> list[Value]:
    return fuse_one_row_products(rewrite(outputs, _absorbed))


def _absorbed(node: Node) -> Value | None:
    if isinstance(op := node.op, Conv):
        node = with_inputs(node, (node.inputs[0], _unwidened(node.inputs[1])))
        return _with_padding(op, node) or node.value
    if isinstance(node.op, MatMul) and is_float(node.dtype):
        (a, a_scale), (b, b_scale) = map(unscaled, node.inputs)
        sides = (_unwidened(a), _unwidened(b))
        if sides != node.inputs:
            return make(MatMul((a_scale, b_scale)), sides, node.shape, node.dtype)
    return None


def _unwidened(x: Value) -> Value:
    """A float16 weight that the model casts to float32 is read as it is stored."""
    if isinstance(x.node.op, Copy) and x.dtype == FLOAT32:
        source = x.node.inputs[0]
        if is_constant(source.node) and (view := x.view.through(source.view)):
            return Value(source.node, view) if view.shape == x.shape else x
    return x


def unscaled(x: Value) -> tuple[Value, float]:
    """`x` as a value times a number. Attention scales its queries and keys so."""
    if isinstance(x.node.op, Call) and x.node.op.name == "multiply":
        for source, scale in (x.node.inputs, x.node.inputs[::-1]):
            if isinstance(scale.node.op, Scalar) and scale.node.op.number is not None:
                view = x.view.through(source.view)
                if view and view.shape == x.shape:
                    return Value(source.node, view), scale.node.op.number
    return x, 1.0


def _with_padding(op: Conv, node: Node) -> Value | None:
    """Zeros around an image become the windows' own padding. TensorFlow's "same" is exported so."""
    (padded, view), weight = node.inputs
    if not isinstance(padded.op, Pad) or view.size != padded.size or not view.is_contiguous:
        return None
    image, filler = padded.inputs
    is_zero = isinstance(filler.node.op, Scalar) and filler.node.op.number == 0
    margins, plane = padded.op.margins, padded.shape[2:]
    if len(plane) == 1:
        # A convolution along one axis takes its input as an image of one row.
        margins, plane = (*margins[:2], (0, 0), margins[2]), (1, *plane)
    if not is_zero or plane != view.shape[3:] or margins[:2] != ((0, 0), (0, 0)):
        return None
    rows, columns = (
        window._replace(before=window.before + before, after=window.after + after)
        for window, (before, after) in zip((op.rows, op.columns), margins[2:])
    )
    inner = tuple(size - sum(margin) for size, margin in zip(plane, margins[2:]))
    sides = (reshape(image, view.shape[:3] + inner), weight)
    return make(Conv(rows, columns), sides, node.shape, node.dtype)

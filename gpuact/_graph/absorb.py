"""Lets a matrix product or a convolution take over the op that prepares one of its operands.

That op may scale, cast, pad or dequantise. (*Codes* are the integers of a quantised tensor.)

Each rewrite saves a dispatch and a buffer, and none changes which results overflow. But some skip
the rounding of an operand, which changes the last bits of a result. So this pass runs only on ONNX
models: a compiled function must give the same results as the same ops called one by one.
"""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._graph.decode import summed_axes
from gpuact._graph.one_row import fuse_one_row_products
from gpuact._graph.rewrite import rewrite, with_inputs
from gpuact._ops.codes import (
    Centre,
    Quantized,
    as_quantized,
    float_behind,
    inputs_in_place,
    is_the_same_along,
)
from gpuact._ops.constant import is_constant
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.movement import Take
from gpuact._ops.node import Copy, Node, Scalar, Value, make, reshape
from gpuact._ops.pad import Pad
from gpuact._ops.pointwise import Call, Convert, cast, multiply


def absorb_operands(outputs: Sequence[Value]) -> list[Value]:
    return fuse_one_row_products(rewrite(outputs, _absorbed))


def _absorbed(node: Node) -> Value | None:
    if isinstance(node.op, Take):
        return _taken_as_codes(node)
    if isinstance(node.op, Convert) and node.dtype == FLOAT32:
        # An integer product is summed in float32. Use those sums, and skip the two conversions.
        return float_behind(node.inputs[0])
    if scaled := _scaled_afterwards(node):
        return scaled
    if isinstance(op := node.op, Conv):
        node = with_inputs(node, (node.inputs[0], _as_stored(node.inputs[1])))
        return _with_padding(op, node) or node.value
    if isinstance(node.op, MatMul) and is_float(node.dtype):
        (a, a_scale), (b, b_scale) = map(unscaled, node.inputs)
        sides = (_as_stored(a), _as_stored(b))
        if sides != node.inputs:
            return make(MatMul((a_scale, b_scale)), sides, node.shape, node.dtype)
    return None


def _scaled_afterwards(node: Node) -> Value | None:
    """Rewrites a product of two dequantised operands to sum their codes and then scale the sums.

    Sums of 8-bit codes are whole numbers far inside float32's range, so nothing new can overflow.
    """
    axes = summed_axes(node)
    if axes is None:
        return None
    codes, scales = [], []
    for x, summed in zip(node.inputs, axes):
        found = as_quantized(x)
        if found is None or is_float(found.codes.dtype) or found.codes.dtype.itemsize > 1:
            return None
        if not is_the_same_along(found.scale, summed):
            return None
        codes.append(_centred_behind(x))
        scales.append(cast(Value(found.scale.node, found.scale.view.without_repeats()), FLOAT32))
    if tuple(codes) == node.inputs:
        return None
    if isinstance(node.op, Conv):
        scales[1] = reshape(scales[1], (1, *scales[1].shape[:2], 1, 1))
    return multiply(make(node.op, codes, node.shape, node.dtype), multiply(*scales))


def _centred_behind(x: Value) -> Value:
    """Returns the codes of the dequantised `x` minus their zero point: the `Centre` behind `x`.

    Every reader of `x` gets this same node, so it is computed and stored only once.
    """
    while not isinstance(x.node.op, Centre):
        inputs = inputs_in_place(x)
        assert inputs
        x = inputs[0]
    return x


def _taken_as_codes(node: Node) -> Value | None:
    """Rewrites a gather from a quantised table, so that only the rows taken are dequantised."""
    rows, indices = node.inputs
    found = as_quantized(rows)
    if found is None or found.zero_point is None or not is_constant(found.codes.node):
        return None

    def taken(x: Value) -> Value:
        if x.view.strides[-1] == 0:
            return x.select(x.ndim - 1, 0)
        return make(Take(), (x, indices), node.shape, x.dtype)

    return Quantized(taken(found.codes), taken(found.scale), taken(found.zero_point)).dequantized()


def _as_stored(x: Value) -> Value:
    """Skips the cast of a float16 weight to float32, as kernels convert while they load."""
    source = unwidened(x)
    return source if is_constant(source.node) else x


def unwidened(x: Value) -> Value:
    """If `x` is a cast to float32, returns the cast's input. Otherwise returns `x`."""
    if isinstance(x.node.op, Copy) and x.dtype == FLOAT32:
        source = x.node.inputs[0]
        view = x.view.through(source.view)
        if view and view.shape == x.shape:
            return Value(source.node, view)
    return x


def unscaled(x: Value) -> tuple[Value, float]:
    """Splits `x` into a value and a constant factor, such as attention's 1 / sqrt(head size)."""
    if isinstance(x.node.op, Call) and x.node.op.name == "multiply":
        for source, scale in (x.node.inputs, x.node.inputs[::-1]):
            if isinstance(scale.node.op, Scalar) and scale.node.op.number is not None:
                view = x.view.through(source.view)
                if view and view.shape == x.shape:
                    return Value(source.node, view), scale.node.op.number
    return x, 1.0


def _with_padding(op: Conv, node: Node) -> Value | None:
    """Merges a Pad with zeros into the padding of the convolution that reads it.

    TensorFlow's "same" padding is exported as such a Pad.
    """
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

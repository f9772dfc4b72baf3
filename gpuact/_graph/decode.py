"""Lets a product or a convolution read codes as they are stored, and dequantise them as it loads.

Codes are the integers of a quantised tensor. With this pass, a quantised weight is never expanded
to floats in memory, and the arithmetic is unchanged. The node gets four more inputs: a zero point
and a scale for each operand. The pass runs after `legalize`, so `legalize` never has to split a
node that has these extra inputs.

Codes that an earlier kernel computes are not read this way. That kernel can store the dequantised
floats at no extra dispatch, whereas storing single bytes would need atomics. The exception is
dynamic quantisation, whose own kernel writes whole words of codes.
"""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, FORMATS
from gpuact._graph.rewrite import rewrite
from gpuact._ops.codes import as_quantized, float_behind, is_the_same_along
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.node import Kind, Node, Value, full


def decode_on_load(outputs: Sequence[Value]) -> list[Value]:
    return rewrite(outputs, _with_decoding)


def decoding_of(node: Node, position: int) -> tuple[Value, Value] | None:
    """The zero point and scale of operand `position`, or None if it is not read as codes."""
    numbers = node.inputs[2 + 2 * position : 4 + 2 * position]
    if not numbers or node.inputs[position].dtype == FLOAT32:
        return None
    return numbers[0], numbers[1]


def summed_axes(node: Node) -> tuple[range, range] | None:
    """For a float product or convolution, the axes of each operand that are summed over."""
    if isinstance(node.op, Conv):
        return range(2, 5), range(2, 5)
    if isinstance(node.op, MatMul) and node.dtype == FLOAT32:
        rank = node.inputs[0].ndim
        return range(rank - 1, rank), range(rank - 2, rank - 1)
    return None


def _with_decoding(node: Node) -> Value | None:
    axes = summed_axes(node)
    if axes is None:
        return None
    (a, *a_numbers), (b, *b_numbers) = (
        _as_stored(x, summed, isinstance(node.op, MatMul)) for x, summed in zip(node.inputs, axes)
    )
    if (a, b) == node.inputs:
        return None
    # `make` would copy each scalar zero point and scale into a buffer, so build the node directly.
    return Node(node.op, (a, b, *a_numbers, *b_numbers), node.shape, node.dtype).value


def _as_stored(x: Value, summed: range, is_product: bool) -> tuple[Value, Value, Value]:
    """The codes behind `x`, with their zero point and scale. For plain floats: `x`, 0 and 1."""
    found = as_quantized(x)
    if found and found.zero_point and FORMATS[found.codes.dtype].bits < 32:
        dynamic = float_behind(found.zero_point)
        numbers = dynamic or found.zero_point, found.scale
        is_stored = found.codes.node.op.kind is Kind.BUFFER or (dynamic and is_product)
        if is_stored and all(is_the_same_along(given, summed) for given in numbers):
            return found.codes, *numbers
    return x, full(x.shape, 0, FLOAT32), full(x.shape, 1, FLOAT32)

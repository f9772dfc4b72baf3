"""Lets a product or a convolution read codes as they are stored, and dequantise them as it loads.

So a quantised weight is never widened in memory. The node then has four more inputs: the zero point
and the scale of its first operand, and those of its second. The arithmetic is unchanged. This pass
runs after `legalize`, so no rule there has to cut those inputs.

Codes that an epilogue computes are left alone. It stores their floats at no further dispatch, and
with no atomics. Dynamic quantisation has a kernel of its own, which writes whole words of codes, so
a product reads those as they are.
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
    """The zero point and the scale of that operand, each in its shape, if it is read as codes."""
    numbers = node.inputs[2 + 2 * position : 4 + 2 * position]
    if not numbers or node.inputs[position].dtype == FLOAT32:
        return None
    return numbers[0], numbers[1]


def summed_axes(node: Node) -> tuple[range, range] | None:
    """For a product or a convolution of floats: the axes of each operand that one result spans."""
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
    # Not by `make`, which would give each scalar a buffer.
    return Node(node.op, (a, b, *a_numbers, *b_numbers), node.shape, node.dtype).value


def _as_stored(x: Value, summed: range, is_product: bool) -> tuple[Value, Value, Value]:
    """What the kernel reads, with its zero point and its scale."""
    found = as_quantized(x)
    if found and found.zero_point and FORMATS[found.codes.dtype].bits < 32:
        dynamic = float_behind(found.zero_point)
        numbers = dynamic or found.zero_point, found.scale
        is_stored = found.codes.node.op.kind is Kind.BUFFER or (dynamic and is_product)
        if is_stored and all(is_the_same_along(given, summed) for given in numbers):
            return found.codes, *numbers
    return x, full(x.shape, 0, FLOAT32), full(x.shape, 1, FLOAT32)

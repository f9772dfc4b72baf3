"""Routines whose kernels read each input through its strides, or as one number."""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32
from gpuact._core.view import Shape
from gpuact._ops.node import Empty, Node, Op, Scalar, Value, check_size, in_memory


def make_routine(op: Op, inputs: Sequence[Value], shape: Shape) -> Value:
    """As `make`, for float32, but an input that is one number stays out of memory.

    So an optional input that is left out can be `full(...)`, and takes no binding or dispatch.
    """
    if 0 in shape:
        return Node(Empty(), (), shape, FLOAT32).value
    check_size(op.label, shape)
    operands = [x if isinstance(x.node.op, Scalar) else in_memory(x) for x in inputs]
    return Node(op, operands, shape, FLOAT32).value

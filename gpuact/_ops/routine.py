"""Builds nodes for routines: ops that have their own kernels, and fuse with nothing."""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32
from gpuact._core.view import Shape
from gpuact._ops.node import Empty, Node, Op, Scalar, Value, check_size, in_memory


def make_routine(op: Op, inputs: Sequence[Value], shape: Shape) -> Value:
    """Like `make` for a float32 node, except that a scalar input is not stored in a buffer.

    The kernel must be able to read each input either through strides or as a single number. An
    omitted optional input can then be passed as `full(...)`, and costs no binding or dispatch.
    """
    if 0 in shape:
        return Node(Empty(), (), shape, FLOAT32).value
    check_size(op.label, shape)
    operands = [x if isinstance(x.node.op, Scalar) else in_memory(x) for x in inputs]
    return Node(op, operands, shape, FLOAT32).value

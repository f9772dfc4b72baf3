"""Evaluates shape arithmetic and constants on the host.

It reads the primitives that operators are built from, so no operator is written twice.
"""

import struct
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT64, Array, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._core.limits import MAX_ROW
from gpuact._core.view import View
from gpuact._ops.constant import Constant
from gpuact._ops.movement import Store, Take
from gpuact._ops.node import Copy, Empty, Index, Node, Scalar, Value
from gpuact._ops.pointwise import Call
from gpuact._ops.reduce import Reduce, RunningSum

# Elements in one array that the host makes.
MAX_ON_HOST = 2**26


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if is_float(base.dtype):
        return base**exponent
    return np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))


_SAME_IN_NUMPY = (
    "add subtract multiply maximum minimum fmod remainder equal not_equal less less_equal where "
    "floor ceil round abs sign sqrt exp log sin cos tanh clip"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "negate": np.negative,
    "divide": _divide,
    "pow": _power,
    "cast": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
}


def unvisited(root: Node, visited: Container[Node]) -> Iterator[Node]:
    """The nodes behind `root`, inputs first. The caller adds each to `visited`."""
    stack = [root]
    while stack:
        node = stack.pop()
        if node not in visited:
            if waiting := [x.node for x in node.inputs if x.node not in visited]:
                stack += [node, *waiting]
            else:
                yield node


def through(view: View, stored: Array) -> Array:
    """The elements that `view` picks from a row-major array, with no copy."""
    if view.size == 0:
        return np.empty(view.shape, stored.dtype)
    width = stored.itemsize
    strides = [stride * width if size > 1 else 0 for size, stride in zip(*view[:2])]
    return np.ndarray(view.shape, stored.dtype, stored, view.offset * width, strides)


def evaluate(value: Value, feed: Callable[[Node], Array]) -> Array:
    """`feed` gives the array of an input of the model."""
    arrays: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in unvisited(value.node, arrays):
            if not isinstance(node.op, Constant):
                check_fits_host(max([node.size, *(x.size for x in node.inputs)]))
            inputs = [through(x.view, arrays[x.node]) for x in node.inputs]
            result = _compute(node, inputs, feed)
            arrays[node] = np.ascontiguousarray(result).astype(node.dtype, copy=False)
    check_fits_host(value.size)
    return through(value.view, arrays[value.node])


def check_fits_host(count: int) -> None:
    if count > MAX_ON_HOST:
        raise UnsupportedError(
            f"it needs {count:,} numbers on the host, and the limit is {MAX_ON_HOST:,}."
        )


def _in_registers(array: Array) -> Array:
    return array.astype(FLOAT32 if is_float(array.dtype) else INT64, copy=False)


def _compute(node: Node, inputs: list[Array], feed: Callable[[Node], Array]) -> Any:
    match op := node.op:
        case Scalar():
            return struct.unpack("<f" if is_float(node.dtype) else "<q", op.bits)
        case Constant():
            return op.elements()
        case Call() if op.name in _FUNCTIONS:
            return _FUNCTIONS[op.name](*map(_in_registers, inputs), *op.arguments)
        case Copy():
            return inputs[0]
        case Empty():
            return np.zeros(node.shape, node.dtype)
        case Store():
            through(op.view, inputs[0])[...] = inputs[1]
            return inputs[0]
        case Index():
            return np.arange(node.size)
        case Take():
            length = inputs[0].shape[-1]
            return np.take_along_axis(inputs[0], inputs[1].astype(INT64)[..., None] % length, -1)
        case Reduce():
            rows = _in_registers(inputs[0]).reshape(-1, op.length)
            starts = range(0, op.length, MAX_ROW)
            return getattr(np, op.combine).reduceat(rows, starts, axis=1).T
        case RunningSum():
            return _in_registers(inputs[0]).reshape(-1, op.length).cumsum(axis=1)
    if node.inputs:
        raise UnsupportedError(
            f"a shape, an axis or a branch depends on {op.label}, which runs only on the device. "
            "Split the model there."
        )
    return feed(node)

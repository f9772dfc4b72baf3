"""Arithmetic, comparisons and casts, and the layout rule that all pointwise ops share."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT16, FLOAT32, INT64, DType, is_float, promote
from gpuact._core.errors import DTypeError
from gpuact._core.view import View, inverse_order
from gpuact._ops.indexing import broadcast_shapes
from gpuact._ops.node import Copy, Kind, Node, Op, Scalar, Value, full, make

Operand: TypeAlias = Value | float


@dataclass(frozen=True)
class Call(Op):
    """A WGSL function of the inputs' elements, then of `arguments`, which travel as uniforms."""

    kind = Kind.POINTWISE
    name: str
    function: str
    arguments: tuple[float, ...] = ()
    # The definition of `function`, where it is not in our library.
    source: str = ""

    @property
    def label(self) -> str:
        return self.name

    @property
    def has_loop(self) -> bool:
        """Whether it spends some of the iterations that a driver allows an invocation."""
        return self.function in _LOOPING

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if self.name not in _GRADIENTS:
            return super().gradient(node, grad, position)
        return _GRADIENTS[self.name][position](grad, node.value, *node.inputs)


_LOOPING = {"divide_int", "fmod_int", "remainder_int", "pow_int", "fmod_float", "remainder_float"}


def pointwise(op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """Broadcast, and compute in the memory order of the first full-sized operand.

    This is layout inference: the result is a view with that operand's permutation.
    """
    shape = broadcast_shapes(op.label, *(operand.shape for operand in operands))
    operands = [operand.expand(shape) for operand in operands]
    lead = next((x.view for x in operands if not x.view.is_broadcast), View.row_major(shape))
    order = lead.memory_order()
    inputs = [operand.permute(order) for operand in operands]
    result = make(op, inputs, inputs[0].shape, dtype).permute(inverse_order(order))
    # Strides of unit axes mean nothing, but users compare them.
    same = lead._replace(offset=0)
    return Value(result.node, same) if same.covers(result.size) and result.size else result


def cast(x: Value, dtype: DType) -> Value:
    """Floats go to integers by truncation, and anything but zero is True."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return compare("not_equal", x, 0)
    if is_float(x.dtype) == is_float(dtype):
        return pointwise(Copy(), (x,), dtype)
    return pointwise(Call("cast", "int_to_float" if is_float(dtype) else "truncate"), (x,), dtype)


def clone(x: Value) -> Value:
    return pointwise(Copy(), (x,), x.dtype)


def require_float(label: str, *values: Value) -> None:
    for value in values:
        if not is_float(value.dtype):
            raise DTypeError(
                f"{label}: takes float32 or float16, not {value.dtype}. "
                "Convert it with .astype('float32'), or write the numbers as floats."
            )


def common_type(*operands: Operand) -> DType:
    """A Python scalar keeps the tensors' dtype, unless it is a float among integers."""
    dtype = promote(BOOL, *(x.dtype for x in operands if isinstance(x, Value)))
    numbers = [x for x in operands if not isinstance(x, Value | bool)]
    if is_float(dtype) or not numbers:
        return dtype
    if any(isinstance(x, float) for x in numbers) or len(numbers) == len(operands):
        return FLOAT32
    return INT64 if dtype == BOOL else dtype


def _as_float(number: float) -> float:
    past_float64 = abs(number) > 2**1023
    return (math.inf if number > 0 else -math.inf) if past_float64 else float(number)


def _in_registers(label: str, operand: Operand, dtype: DType) -> Value:
    """The operand as a float or as an integer, whichever `dtype` is, without narrowing it."""
    if isinstance(operand, Value):
        return operand if is_float(operand.dtype) == is_float(dtype) else cast(operand, FLOAT32)
    if is_float(dtype):
        return full((), _as_float(operand), FLOAT32)
    if dtype != BOOL and not np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max:
        raise DTypeError(f"{label}: {operand} does not fit {dtype}. Convert with .astype() first.")
    return full((), operand, INT64)


def _call(name: str, operands: Sequence[Operand], common: DType, dtype: DType) -> Value:
    op = Call(name, f"{name}_{'float' if is_float(common) else 'int'}")
    return pointwise(op, [_in_registers(name, x, common) for x in operands], dtype)


def arithmetic(name: str, *operands: Operand, dtype: DType | None = None) -> Value:
    """Call `<name>_float` or `<name>_int` of the WGSL library. Integer division truncates."""
    common = common_type(*operands)
    if common == BOOL and name not in ("maximum", "minimum", "multiply"):
        raise DTypeError(f"{name}: does not take bool. Convert it with .astype('float32').")
    return _call(name, operands, common, dtype or common)


def compare(name: str, a: Operand, b: Operand) -> Value:
    """`name` is equal, not_equal, less or less_equal."""
    common = common_type(a, b)
    if common == FLOAT16:
        # So that a tensor made from 0.1 equals 0.1.
        a, b = (x if isinstance(x, Value) else full((), _as_float(x), common) for x in (a, b))
    return _call(name, (a, b), common if is_float(common) else INT64, BOOL)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    dtype = common_type(a, b)
    op = Call("where", "where_float" if is_float(dtype) else "where_int")
    choices = [_in_registers("where", x, dtype) for x in (a, b)]
    return pointwise(op, (cast(condition, BOOL), *choices), dtype)


def add(a: Operand, b: Operand) -> Value:
    return arithmetic("add", a, b)


def subtract(a: Operand, b: Operand) -> Value:
    return arithmetic("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Value:
    return arithmetic("multiply", a, b)


def divide(a: Operand, b: Operand) -> Value:
    """True division: integers give float32."""
    common = common_type(a, b)
    dtype = common if is_float(common) else FLOAT32
    return _call("divide", (a, b), dtype, dtype)


def negate(x: Value) -> Value:
    return arithmetic("negate", x)


def power(base: Operand, exponent: Operand) -> Value:
    """Squares, the commonest power by far, cost one multiplication."""
    dtype = common_type(base, exponent)
    if isinstance(base, Value) and base.dtype == dtype and _known_number(exponent) == 2:
        shape = exponent.shape if isinstance(exponent, Value) else ()
        return multiply(base, base.expand(broadcast_shapes("pow", base.shape, shape)))
    return arithmetic("pow", base, exponent)


def _known_number(operand: Operand) -> float | None:
    if not isinstance(operand, Value):
        return operand
    if isinstance(operand.node.op, Scalar):
        layout = "<f" if is_float(operand.dtype) else "<q"
        return float(struct.unpack(layout, operand.node.op.bits)[0])
    return None


def _share_of_winner(grad: Value, loser: Value, winner: Value) -> Value:
    """A tie splits the gradient, as in PyTorch."""
    tied = where(compare("equal", loser, winner), multiply(grad, 0.5), grad)
    return where(compare("less", winner, loser), 0, tied)


def _pow_by_base(grad: Value, base: Value, exponent: Value) -> Value:
    slope = multiply(exponent, power(base, subtract(exponent, 1)))
    return multiply(grad, where(compare("equal", exponent, 0), 0, slope))


def _pow_by_exponent(grad: Value, result: Value, base: Value) -> Value:
    slope = multiply(result, pointwise(Call("log", "log_value"), (base,), FLOAT32))
    return multiply(grad, where(compare("equal", base, 0), 0, slope))


# One rule an input. Each takes the result's gradient, the result, and the inputs.
_GRADIENTS: dict[str, tuple[Callable[..., Value | None], ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "subtract": (lambda g, y, a, b: g, lambda g, y, a, b: negate(g)),
    "multiply": (lambda g, y, a, b: multiply(g, b), lambda g, y, a, b: multiply(g, a)),
    "divide": (
        lambda g, y, a, b: divide(g, b),
        lambda g, y, a, b: negate(multiply(g, divide(y, b))),
    ),
    "negate": (lambda g, y, a: negate(g),),
    "maximum": (
        lambda g, y, a, b: _share_of_winner(g, b, a),
        lambda g, y, a, b: _share_of_winner(g, a, b),
    ),
    "minimum": (
        lambda g, y, a, b: _share_of_winner(g, a, b),
        lambda g, y, a, b: _share_of_winner(g, b, a),
    ),
    "pow": (
        lambda g, y, a, b: _pow_by_base(g, a, b),
        lambda g, y, a, b: _pow_by_exponent(g, y, a),
    ),
    "where": (
        lambda g, y, c, a, b: None,
        lambda g, y, c, a, b: where(c, g, 0),
        lambda g, y, c, a, b: where(c, 0, g),
    ),
    # A slope times a gradient. The slope itself has no gradient, and says so by name.
    "chain": (
        lambda g, y, slope, grad: multiply(g, grad),
        lambda g, y, slope, grad: arithmetic("chain", slope, g),
    ),
    "prelu": (
        lambda g, y, x, w: where(compare("less", 0, x), g, multiply(g, w)),
        lambda g, y, x, w: where(compare("less", 0, x), 0, multiply(g, x)),
    ),
}

"""Linear quantisation: a stored number, the *code*, represents (code − zero point) · scale.

Scales and zero points broadcast against the codes. A zero point of None means 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT32, FORMATS, INT32, UINT8, Array, DType, is_float
from gpuact._core.launch import ceil_div
from gpuact._ops.constant import Constant
from gpuact._ops.node import (
    Copy,
    Kind,
    Node,
    Op,
    Scalar,
    Value,
    as_node,
    full,
    in_memory,
    make,
)
from gpuact._ops.pointwise import Call, cast, multiply, pointwise

# A tensor with more codes than this may be a weight, so constant folding must not expand it to
# floats.
_MAX_FOLDED = 64
# How many elements one workgroup of `CodeRange` reduces.
RANGE_SPAN = 4096
_WHOLE_AS_INTEGER = Call("cast", "whole_as_int")


@dataclass(frozen=True)
class Centre(Call):
    """Computes code − zero point, as a float.

    The `decode` pass moves this op into the matrix product or convolution that reads it.
    """

    name: str = "centre"
    function: str = "centred_code"
    # False turns off constant folding, so that a quantised weight is not expanded to floats.
    has_twin: bool = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        code, zero_point = (x.astype(FLOAT32 if is_float(x.dtype) else INT32) for x in inputs)
        return code - zero_point


@dataclass(frozen=True)
class _Quotient(Call):
    name: str = "divide"
    function: str = "nearest_quotient"
    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return inputs[0].astype(FLOAT32) / inputs[1].astype(FLOAT32)


@dataclass(frozen=True)
class _NearestCode(Call):
    """Rounds, adds the zero point and clamps. `arguments` holds the lowest and the highest code."""

    name: str = "quantize"
    function: str = "nearest_code"
    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        codes = np.round(inputs[0].astype(FLOAT32)) + inputs[1].astype(FLOAT32)
        lowest, highest = _code_range(node.dtype)
        return np.fmin(np.fmax(codes, lowest), highest).astype(np.int32)


@dataclass(frozen=True)
class CodeRange(Op):
    """One pass of the min/max reduction for dynamic quantisation. The node's shape is (parts, 2).

    Each part holds the maximum and the minimum of RANGE_SPAN input elements and zero. The last pass
    has a single part, which instead holds the scale and the zero point for uint8 codes.
    """

    kind = Kind.ROUTINE

    @property
    def label(self) -> str:
        return "code_range"

    def needs_row_major(self, position: int) -> bool:
        return True


class Quantized(NamedTuple):
    codes: Value
    scale: Value
    zero_point: Value | None = None

    def centred(self) -> Value:
        return centred(self.codes, self.zero_point)

    def dequantized(self) -> Value:
        """Returns (codes − zero point) · scale, as float32."""
        return multiply(self.centred(), self.scale)


def _code_range(dtype: DType) -> tuple[float, float]:
    return FORMATS[dtype].least, FORMATS[dtype].greatest


def centred(codes: Value, zero_point: Value | None) -> Value:
    """Returns codes − zero point as float32, so the difference cannot wrap around."""
    op = Centre(
        function="centred_float" if is_float(codes.dtype) else "centred_code",
        has_twin=codes.size <= _MAX_FOLDED or codes.dtype == INT32,
    )
    return pointwise(op, (codes, _simplest(zero_point, codes.dtype)), FLOAT32)


def as_quantized(x: Value) -> Quantized | None:
    """Recovers the codes, scale and zero point that `x` was dequantised from, or returns None.

    All three have the shape of `x`. If `x` was only centred, the scale is 1.
    """
    op = x.node.op
    if x.dtype != FLOAT32 or not (isinstance(op, Centre | Copy) or op.label == "multiply"):
        return None
    inputs = inputs_in_place(x)
    if inputs is None:
        return None
    if isinstance(op, Centre):
        return Quantized(inputs[0], full(x.shape, 1, FLOAT32), inputs[1])
    if isinstance(op, Copy):
        return as_quantized(inputs[0])
    found = as_quantized(inputs[0]) if isinstance(inputs[0].node.op, Centre) else None
    return found and found._replace(scale=inputs[1])


def inputs_in_place(x: Value) -> list[Value] | None:
    """Returns the inputs of the pointwise node behind `x`, each with the view of `x` applied.

    They line up with `x` element for element. Returns None if strides cannot express one of them.
    """
    views = [x.view.through(source.view) for source in x.node.inputs]
    found = [Value(s.node, v) for s, v in zip(x.node.inputs, views) if v and v.shape == x.shape]
    return found if len(found) == len(views) else None


def is_the_same_along(x: Value, axes: range) -> bool:
    return all(x.shape[axis] == 1 or x.view.strides[axis] == 0 for axis in axes)


def _known_elements(x: Value) -> Array | None:
    """Returns the elements of the node behind `x` if it is a constant but not a weight, or None."""
    op = x.node.op
    if isinstance(op, Scalar) and op.number is not None:
        return np.array([op.number])
    return op.elements() if isinstance(op, Constant) and not op.is_weight else None


def _simplest(zero_point: Value | None, dtype: DType) -> Value:
    """Returns the zero point as a scalar if all its elements are equal, so it needs no buffer.

    That is the case for symmetrically quantised weights.
    """
    if zero_point is None:
        return full((), 0, dtype)
    known = _known_elements(zero_point)
    if known is not None and (known == known.flat[0]).all():
        return full(zero_point.shape, known.flat[0].item(), dtype)
    return zero_point


def quotient(a: Value, b: Value) -> Value:
    """Returns a / b as float32, correctly rounded on every adapter."""
    return pointwise(_Quotient(), (cast(a, FLOAT32), cast(b, FLOAT32)), FLOAT32)


def nearest_codes(steps: Value, zero_point: Value | None, dtype: DType) -> Value:
    """Returns round(steps) + zero point, clamped to the integer `dtype`. Ties round to even."""
    op = _NearestCode(arguments=_code_range(dtype))
    return pointwise(op, (steps, _simplest(zero_point, dtype)), dtype)


def whole_as_integer(x: Value, dtype: DType) -> Value:
    """A faster `cast` to an integer type, for whole numbers no larger than 2²⁴."""
    return pointwise(_WHOLE_AS_INTEGER, (x,), dtype)


def float_behind(x: Value) -> Value | None:
    """If `x` is the result of `whole_as_integer`, returns its float input. Otherwise None."""
    inputs = inputs_in_place(x) if x.node.op == _WHOLE_AS_INTEGER else None
    return inputs[0] if inputs else None


def quantize_linear(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    return nearest_codes(quotient(x, scale), zero_point, dtype)


def quantize_dynamically(x: Value) -> Quantized:
    """Quantises `x` to uint8 codes that cover its range of values, extended to include zero."""
    if x.size == 0:
        return Quantized(full(x.shape, 0, UINT8), full((), 1, FLOAT32), full((), 0, UINT8))
    # A minimum and a maximum do not depend on the order, so a permuted `x` needs no copy.
    ends = in_memory(x).node if x.view.covers(x.node.size) else as_node(x)
    parts = None
    while parts != 1:
        parts = ceil_div(ends.size, RANGE_SPAN)
        ends = make(CodeRange(), (ends.value,), (parts, 2), FLOAT32).node
    scale, zero = (ends.value.select(0, 0).select(0, n) for n in (0, 1))
    zero_point = whole_as_integer(zero, UINT8)
    return Quantized(quantize_linear(x, scale, zero_point, UINT8), scale, zero_point)

"""Linear quantisation, in which a code stands for (code − zero point) · scale.

Scales and zero points broadcast against the codes. A zero point of None is 0.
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

# More codes than this may be a weight, which is never widened on the host.
_MAX_FOLDED = 64
# The elements that one workgroup of `CodeRange` takes.
RANGE_SPAN = 4096
_WHOLE_AS_INTEGER = Call("cast", "whole_as_int")


@dataclass(frozen=True)
class Centre(Call):
    """A code less its zero point, as a float. `decode` moves it into the product that reads it."""

    name: str = "centre"
    function: str = "centred_code"
    # False for what may be a weight, which the host must not fold to floats.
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
    """Its arguments are the lowest and the highest code."""

    name: str = "quantize"
    function: str = "nearest_code"
    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        codes = np.round(inputs[0].astype(FLOAT32)) + inputs[1].astype(FLOAT32)
        lowest, highest = _code_range(node.dtype)
        return np.fmin(np.fmax(codes, lowest), highest).astype(np.int32)


@dataclass(frozen=True)
class CodeRange(Op):
    """(parts, 2): the highest and the lowest of zero and each RANGE_SPAN elements of a whole node.

    If there is just one part, it gives the scale and the zero point of uint8 codes for that range.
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
        """As float32."""
        return multiply(self.centred(), self.scale)


def _code_range(dtype: DType) -> tuple[float, float]:
    return FORMATS[dtype].least, FORMATS[dtype].greatest


def centred(codes: Value, zero_point: Value | None) -> Value:
    """codes − zero point, as float32. It does not wrap at the width of the codes."""
    op = Centre(
        function="centred_float" if is_float(codes.dtype) else "centred_code",
        has_twin=codes.size <= _MAX_FOLDED or codes.dtype == INT32,
    )
    return pointwise(op, (codes, _simplest(zero_point, codes.dtype)), FLOAT32)


def as_quantized(x: Value) -> Quantized | None:
    """What `x` was dequantised or centred from, with each part in the shape of `x`."""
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
    """The inputs of a pointwise node, viewed as `x` views it, if strides can say that."""
    views = [x.view.through(source.view) for source in x.node.inputs]
    found = [Value(s.node, v) for s, v in zip(x.node.inputs, views) if v and v.shape == x.shape]
    return found if len(found) == len(views) else None


def is_the_same_along(x: Value, axes: range) -> bool:
    return all(x.shape[axis] == 1 or x.view.strides[axis] == 0 for axis in axes)


def _known_elements(x: Value) -> Array | None:
    """Those of the node behind `x`, if it is a constant that the host keeps."""
    op = x.node.op
    if isinstance(op, Scalar) and op.number is not None:
        return np.array([op.number])
    return op.elements() if isinstance(op, Constant) and not op.is_weight else None


def _simplest(zero_point: Value | None, dtype: DType) -> Value:
    """Symmetric weights have the same zero point for every channel, which then needs no buffer."""
    if zero_point is None:
        return full((), 0, dtype)
    known = _known_elements(zero_point)
    if known is not None and (known == known.flat[0]).all():
        return full(zero_point.shape, known.flat[0].item(), dtype)
    return zero_point


def quotient(a: Value, b: Value) -> Value:
    """a / b as float32, correctly rounded on every adapter."""
    return pointwise(_Quotient(), (cast(a, FLOAT32), cast(b, FLOAT32)), FLOAT32)


def nearest_codes(steps: Value, zero_point: Value | None, dtype: DType) -> Value:
    """round(steps) + zero point, within the range of an integer type. Halves go to even."""
    op = _NearestCode(arguments=_code_range(dtype))
    return pointwise(op, (steps, _simplest(zero_point, dtype)), dtype)


def whole_as_integer(x: Value, dtype: DType) -> Value:
    """A quicker `cast`, for whole numbers of at most 2²⁴."""
    return pointwise(_WHOLE_AS_INTEGER, (x,), dtype)


def float_behind(x: Value) -> Value | None:
    """The floats of which `whole_as_integer` made `x`, if it did."""
    inputs = inputs_in_place(x) if x.node.op == _WHOLE_AS_INTEGER else None
    return inputs[0] if inputs else None


def quantize_linear(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    return nearest_codes(quotient(x, scale), zero_point, dtype)


def quantize_dynamically(x: Value) -> Quantized:
    """As uint8 codes that span the range of `x`, stretched to include zero."""
    if x.size == 0:
        return Quantized(full(x.shape, 0, UINT8), full((), 1, FLOAT32), full((), 0, UINT8))
    # The order of the elements does not matter.
    ends = in_memory(x).node if x.view.covers(x.node.size) else as_node(x)
    parts = None
    while parts != 1:
        parts = ceil_div(ends.size, RANGE_SPAN)
        ends = make(CodeRange(), (ends.value,), (parts, 2), FLOAT32).node
    scale, zero = (ends.value.select(0, 0).select(0, n) for n in (0, 1))
    zero_point = whole_as_integer(zero, UINT8)
    return Quantized(quantize_linear(x, scale, zero_point, UINT8), scale, zero_point)

"""Linear quantisation, in which a code stands for (code − zero point) · scale.

Scales and zero points broadcast against the codes. A zero point of None is 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT32, FORMATS, UINT8, Array, DType, is_float
from gpuact._ops.constant import Constant
from gpuact._ops.node import Node, Scalar, Value, full
from gpuact._ops.pointwise import Call, apply, cast, multiply, pointwise, subtract, where
from gpuact._ops.reduce import accumulate

# More codes than this may be a weight, which is never widened on the host.
_MAX_FOLDED = 64


@dataclass(frozen=True)
class Centre(Call):
    """A code less its zero point, as a float. `absorb` moves it into the product that reads it."""

    name: str = "centre"
    function: str = "centred_code"

    def on_host(self, node: Node, *inputs: Array) -> Any:
        if node.size > _MAX_FOLDED and FORMATS[node.inputs[0].dtype].bits < 32:
            return super().on_host(node, *inputs)
        return inputs[0].astype(np.int32) - inputs[1].astype(np.int32)


@dataclass(frozen=True)
class _Quotient(Call):
    name: str = "divide"
    function: str = "nearest_quotient"

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return inputs[0].astype(FLOAT32) / inputs[1].astype(FLOAT32)


@dataclass(frozen=True)
class _NearestCode(Call):
    """Its arguments are the lowest and the highest code."""

    name: str = "quantize"
    function: str = "nearest_code"

    def on_host(self, node: Node, *inputs: Array) -> Any:
        codes = np.round(inputs[0].astype(FLOAT32)) + inputs[1].astype(FLOAT32)
        lowest, highest = code_range(node.dtype)
        return np.fmin(np.fmax(codes, lowest), highest).astype(np.int32)


class Quantized(NamedTuple):
    codes: Value
    scale: Value
    zero_point: Value | None = None

    def centred(self) -> Value:
        return centred(self.codes, self.zero_point)

    def dequantized(self) -> Value:
        """As float32."""
        return multiply(self.centred(), self.scale)


def code_range(dtype: DType) -> tuple[int, int]:
    count = 2 ** FORMATS[dtype].bits
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


def centred(codes: Value, zero_point: Value | None) -> Value:
    """codes − zero point, as float32. It does not wrap at the width of the codes."""
    if is_float(codes.dtype):
        wide = cast(codes, FLOAT32)
        return subtract(wide, zero_point) if zero_point else wide
    return pointwise(Centre(), (codes, _simplest(zero_point, codes.dtype)), FLOAT32)


def known_elements(x: Value) -> Array | None:
    """Those of the node behind `x`, if it is a constant that the host keeps."""
    op = x.node.op
    if isinstance(op, Scalar) and op.number is not None:
        return np.array([op.number])
    return op.elements() if isinstance(op, Constant) and not op.is_weight else None


def _simplest(zero_point: Value | None, dtype: DType) -> Value:
    """Symmetric weights have the same zero point for every channel, which then needs no buffer."""
    if zero_point is None:
        return full((), 0, dtype)
    known = known_elements(zero_point)
    if known is not None and (known == known.flat[0]).all():
        return full(zero_point.shape, int(known.flat[0]), dtype)
    return zero_point


def quotient(a: Value, b: Value) -> Value:
    """a / b as float32, correctly rounded on every adapter."""
    return pointwise(_Quotient(), (cast(a, FLOAT32), cast(b, FLOAT32)), FLOAT32)


def nearest_codes(steps: Value, zero_point: Value | None, dtype: DType) -> Value:
    """round(steps) + zero point, within the range of an integer type. Halves go to even."""
    op = _NearestCode(arguments=code_range(dtype))
    return pointwise(op, (steps, _simplest(zero_point, dtype)), dtype)


def quantize_linear(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    return nearest_codes(quotient(x, scale), zero_point, dtype)


def quantize_dynamically(x: Value) -> Quantized:
    """As uint8 codes that span the range of `x`, stretched to include zero."""
    if x.size == 0:
        return Quantized(full(x.shape, 0, UINT8), full((), 1, FLOAT32), full((), 0, UINT8))
    axes = range(x.ndim)
    above = apply("maximum", accumulate("max", x, axes), 0)
    below = apply("negate", apply("minimum", accumulate("min", x, axes), 0))
    step = quotient(apply("add", above, below), full((), 255, FLOAT32))
    scale = where(apply("equal", step, 0), 1, step)
    zero_point = quantize_linear(below, scale, None, UINT8)
    return Quantized(quantize_linear(x, scale, zero_point, UINT8), scale, zero_point)

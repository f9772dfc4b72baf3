"""ONNX Runtime's QLinear operators: each dequantises, runs a float operator, and quantises."""

from dataclasses import replace
from typing import Any

from gpuact._onnx.errors import require
from gpuact._onnx.operators.integer_layers import channels_as_given, channels_first, check_codes
from gpuact._onnx.operators.site import OPERATORS, Site, runtime_operator, scalar
from gpuact._onnx.schemas import Ints
from gpuact._ops.codes import Quantized, quantize_linear
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Value
from gpuact._ops.pointwise import where

_UNARY = "X:* X_scale:T X_zero_point:*? Y_scale:T Y_zero_point:*?"
_BINARY = "A:* A_scale:T A_zero_point:*? B:* B_scale:T B_zero_point:*? C_scale:T C_zero_point:*?"
# The opset in which the float operator is run, unless the node has an `opset` attribute.
_OPSET = 13
_MAX_CONCATENATED = 1024


def _floats(codes: Value | None, scale: Value | None, zero_point: Value | None) -> Value:
    require(codes and scale, "each quantised input needs a scale and a zero point.")
    assert codes and scale
    check_codes(codes, zero_point)
    return Quantized(codes, scalar(scale), zero_point and scalar(zero_point)).dequantized()


def _codes(y: Value, like: Value, scale: Value, zero_point: Value | None = None) -> Value:
    check_codes(like, zero_point)
    return quantize_linear(y, scalar(scale), zero_point and scalar(zero_point), like.dtype)


def _in_floats(site: Site, *inputs: Value) -> Value:
    """Runs the float version of the node's operator, such as Add for QLinearAdd."""
    op = site.op.removeprefix("com.microsoft.QLinear")
    step = replace(site.step, op=op, opset=site.get("opset", _OPSET))
    y = OPERATORS[op](site._replace(step=step), *inputs)
    y = y[0] if isinstance(y, list) else y
    assert isinstance(y, Value)
    return y


@runtime_operator("com.microsoft.QLinearSigmoid", _UNARY)
@runtime_operator("com.microsoft.QLinearLeakyRelu", _UNARY, alpha=0.01)
@runtime_operator("com.microsoft.QLinearSoftmax", _UNARY, axis=-1, opset=int)
@runtime_operator("com.microsoft.QLinearReduceMean", _UNARY, axes=Ints, keepdims=int)
@runtime_operator("com.microsoft.QLinearGlobalAveragePool", _UNARY, channels_last=0)
@runtime_operator(
    "com.microsoft.QLinearAveragePool",
    _UNARY,
    auto_pad="NOTSET",
    ceil_mode=0,
    channels_last=0,
    count_include_pad=0,
    kernel_shape=Ints,
    pads=Ints(()),
    strides=Ints(()),
)
def qlinear_unary(site: Site, x: Value, scale: Value, zero: Value | None, *result: Any) -> Value:
    y = _in_floats(site, channels_first(site, _floats(x, scale, zero)))
    return _codes(channels_as_given(site, y), x, *result)


@runtime_operator("com.microsoft.QLinearAdd", _BINARY)
@runtime_operator("com.microsoft.QLinearMul", _BINARY)
def qlinear_binary(site: Site, *inputs: Any) -> Value:
    y = _in_floats(site, _floats(*inputs[:3]), _floats(*inputs[3:6]))
    return _codes(y, inputs[0], *inputs[6:])


@runtime_operator(
    "com.microsoft.QLinearWhere",
    "condition:* X:* x_scale:T x_zero_point:* Y:* y_scale:T y_zero_point:* "
    "z_scale:T z_zero_point:*",
)
def qlinear_where(site: Site, condition: Value, *inputs: Value) -> Value:
    y = where(condition, _floats(*inputs[:3]), _floats(*inputs[3:6]))
    return _codes(y, inputs[0], *inputs[6:])


@runtime_operator(
    "com.microsoft.QLinearConcat",
    "Y_scale:T Y_zero_point:* X:* X_scale:T X_zero_point:*"
    + " X:*? X_scale:T? X_zero_point:*?" * (_MAX_CONCATENATED - 1),
    axis=int,
)
def qlinear_concat(site: Site, scale: Value, zero_point: Value, *inputs: Value) -> Value:
    require(len(inputs) % 3 == 0, "each quantised input needs a scale and a zero point.")
    parts = [_floats(*inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    return _codes(concatenate(parts, site.axis(parts[0])), inputs[0], scale, zero_point)

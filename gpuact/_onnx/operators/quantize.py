"""Between floats and codes: QuantizeLinear and its kin."""

from gpuact._core.dtypes import FLOAT16, FLOAT32, UINT8, DType, is_float
from gpuact._core.launch import ceil_div
from gpuact._core.view import Shape
from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, form_check, operator, runtime_operator
from gpuact._onnx.tensors import dtype_of
from gpuact._ops.codes import Quantized, nearest_codes, quantize_dynamically, quotient
from gpuact._ops.movement import repeat
from gpuact._ops.node import Value, along, reshape
from gpuact._ops.pointwise import cast, round_to_half


def _for_each_element(site: Site, given: Value, x: Value, name: str) -> Value:
    """A scale or a zero point, shaped to broadcast against `x`."""
    block_size = site.get("block_size", 0)
    require(block_size >= 0, f"block_size is {block_size}, and may not be negative.")
    if given.size == 1 and (given.ndim <= 1 or not block_size):
        return reshape(given, ())
    require(site.get("axis") is not None, f"its {name} must be one number before opset 13.")
    axis = site.axis(x)
    length = x.shape[axis]
    wanted: Shape = (length,)
    if block_size:
        wanted = (*x.shape[:axis], ceil_div(length, block_size), *x.shape[axis + 1 :])
    require(
        given.shape == wanted,
        f"its {name} has shape {given.shape}, and should have {wanted} for axis {axis} of {x.shape}.",
    )
    if not block_size:
        return along(given, axis, x.ndim)
    return repeat(given, axis, min(block_size, length), each=True).narrow(axis, 0, length)


def _attribute_type(site: Site, attribute: str, default: DType) -> DType:
    return dtype_of(site.get(attribute)) if site.get(attribute) else default


def _rounded(x: Value, precision: DType) -> Value:
    if precision == FLOAT16 and x.dtype != FLOAT16:
        return round_to_half(cast(x, FLOAT32), precision)
    return cast(x, precision)


@runtime_operator("com.microsoft.QuantizeLinear", "x:T y_scale:T y_zero_point:*?", axis=1)
@operator("QuantizeLinear")
def quantize_linear_(site: Site, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = _attribute_type(site, "output_dtype", zero_point.dtype if zero_point else UINT8)
    if zero_point:
        require(zero_point.dtype == dtype, f"output_dtype is not {zero_point.dtype}.")
        zero_point = _for_each_element(site, zero_point, x, "zero point")
    precision = _attribute_type(site, "precision", FLOAT16 if scale.dtype == FLOAT16 else FLOAT32)
    require(is_float(precision), f"its precision cannot be {precision}.")
    scale = _for_each_element(site, scale, x, "scale")
    steps = _rounded(quotient(_rounded(x, precision), _rounded(scale, precision)), precision)
    return nearest_codes(steps, zero_point, dtype)


@runtime_operator("com.microsoft.DequantizeLinear", "x:* x_scale:T x_zero_point:*?", axis=1)
@operator("DequantizeLinear")
def dequantize_linear(site: Site, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = _attribute_type(site, "output_dtype", scale.dtype)
    require(is_float(dtype), f"its result cannot be {dtype}.")
    if zero_point:
        require(zero_point.dtype == x.dtype, f"it mixes {x.dtype} and {zero_point.dtype}.")
        zero_point = _for_each_element(site, zero_point, x, "zero point")
    scale = _for_each_element(site, scale, x, "scale")
    return cast(Quantized(x, scale, zero_point).dequantized(), dtype)


@form_check("QuantizeLinear", "DequantizeLinear")
def _check_types(step: Step) -> None:
    for key in ("output_dtype", "precision"):
        if step.attributes.get(key):
            dtype_of(step.attributes[key])


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(site: Site, x: Value) -> list[Value]:
    codes, scale, zero_point = quantize_dynamically(x)
    assert zero_point
    return [codes, scale, zero_point]

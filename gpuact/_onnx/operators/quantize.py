"""QuantizeLinear and related operators, which convert between floats and quantised codes."""

import math

from gpuact._core.dtypes import BOOL, FLOAT32, FORMATS, INT32, UINT8, DType, is_float, is_half
from gpuact._core.errors import UnsupportedError
from gpuact._core.launch import ceil_div
from gpuact._core.view import Shape
from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, form_check, operator, runtime_operator
from gpuact._onnx.tensors import checked_shape, dtype_of
from gpuact._ops.codes import Quantized, nearest_codes, quantize_dynamically, quotient
from gpuact._ops.ggml import BLOCK_FORMATS
from gpuact._ops.movement import repeat
from gpuact._ops.node import Value, along, full, reshape
from gpuact._ops.pointwise import add, cast, round_to_half, saturating_cast


def _for_each_element(site: Site, given: Value, x: Value, name: str) -> Value:
    """Shapes a per-tensor, per-axis or per-block scale or zero point to broadcast against `x`."""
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
        f"its {name} has shape {given.shape}, but must have {wanted} for axis {axis} of an input "
        f"of shape {x.shape}.",
    )
    if not block_size:
        return along(given, axis, x.ndim)
    return repeat(given, axis, min(block_size, length), each=True).narrow(axis, 0, length)


def _attribute_type(site: Site, attribute: str, default: DType) -> DType:
    return dtype_of(site.get(attribute)) if site.get(attribute) else default


def _rounded(x: Value, precision: DType) -> Value:
    if is_half(precision) and x.dtype != precision:
        return round_to_half(cast(x, FLOAT32), precision)
    return cast(x, precision)


@runtime_operator("com.microsoft.QuantizeLinear", "x:T y_scale:T y_zero_point:*?", axis=1)
@operator("QuantizeLinear")
def quantize_linear_(site: Site, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = _attribute_type(site, "output_dtype", zero_point.dtype if zero_point else UINT8)
    require(
        dtype.itemsize <= 2 and not is_half(dtype) and dtype != BOOL,
        f"it cannot quantise to {dtype}.",
    )
    if zero_point:
        require(
            zero_point.dtype == dtype,
            f"output_dtype is {dtype}, but its zero point is {zero_point.dtype}. They must be the "
            "same type.",
        )
        zero_point = _for_each_element(site, zero_point, x, "zero point")
    precision = _attribute_type(site, "precision", scale.dtype if is_half(scale.dtype) else FLOAT32)
    require(is_float(precision), f"its attribute precision must be a float type, not {precision}.")
    scale = _for_each_element(site, scale, x, "scale")
    steps = _rounded(quotient(_rounded(x, precision), _rounded(scale, precision)), precision)
    if not is_float(dtype):
        return nearest_codes(steps, zero_point, dtype)
    steps = add(cast(steps, FLOAT32), zero_point) if zero_point else steps
    # float4 has no infinity or NaN, so it always saturates.
    saturates = site.get("saturate", 1) or FORMATS[dtype].bits < 8
    return (saturating_cast if saturates else cast)(steps, dtype)


@runtime_operator("com.microsoft.DequantizeLinear", "x:* x_scale:T x_zero_point:*?", axis=1)
@operator("DequantizeLinear")
def dequantize_linear(site: Site, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = _attribute_type(site, "output_dtype", scale.dtype)
    require(
        dtype == FLOAT32 or is_half(dtype),
        f"its output must be float32, float16 or bfloat16, not {dtype}.",
    )
    require(
        x.dtype.itemsize <= 2 or x.dtype == INT32,
        f"its input must be int32 or a type of at most 16 bits, not {x.dtype}.",
    )
    if zero_point:
        require(
            zero_point.dtype == x.dtype,
            f"its input is {x.dtype}, but its zero point is {zero_point.dtype}. They must have "
            "the same type.",
        )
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


_GGUF = {f"gguf:{name}": form for name, form in BLOCK_FORMATS.items()}


@operator("DequantizePacked")
def dequantize_packed(site: Site, x: Value) -> Value:
    form, shape = _GGUF[site.get("format")], checked_shape(site.get("shape"))
    dtype = dtype_of(site.get("output_dtype"))
    require(
        dtype == FLOAT32 or is_half(dtype),
        f"its output must be float32, float16 or bfloat16, not {dtype}.",
    )
    require(
        shape and shape[-1] % form.elements == 0,
        f"the last axis of shape {shape} must be a multiple of {form.elements}, the format's "
        "block size.",
    )
    count = math.prod(shape) // form.elements
    require(
        x.shape == (count * form.nbytes,),
        f"its input has shape {x.shape}, but an output of shape {shape} needs a 1-D input of "
        f"{count * form.nbytes} bytes.",
    )
    y = form.decode(reshape(x, (count, form.nbytes))) if count else full(shape, 0, dtype)
    return cast(reshape(y, shape), dtype)


@form_check("DequantizePacked")
def _check_format(step: Step) -> None:
    if step.attributes["format"] not in _GGUF:
        raise UnsupportedError(f"the format {step.attributes['format']!r} is not supported")

"""Cast, CastLike and BitCast, which convert between element types."""

from onnx import TensorProto

from gpuact._core.dtypes import (
    FLOAT16,
    FLOAT32,
    FORMATS,
    UINT8,
    UINT32,
    DType,
    is_float,
    is_half,
    register_dtype,
    shares_bytes,
)
from gpuact._core.errors import UnsupportedError
from gpuact._graph.steps.graph import Step
from gpuact._onnx.formats import BFLOAT16, E8M0, FLOAT4, FLOAT8S
from gpuact._onnx.operators.site import Site, form_check, operator
from gpuact._onnx.tensors import dtype_of
from gpuact._ops.node import Value
from gpuact._ops.pointwise import (
    ExplicitCast,
    add,
    apply,
    bit_cast,
    cast,
    round_to_half,
    saturating_cast,
    where,
)

_NO_FLOAT64_BITS = "gpuact computes float64 in float32, so a float64's 64 bits are not kept"
# For each rounding mode, the number to add to a float32's bits. The sum carries into the exponent
# exactly when that mode rounds up.
_E8M0_CARRIES = {"up": 2**23 - 1, "nearest": 2**22, "down": 0}


def _as_asked(site: Site, x: Value, dtype: DType) -> Value:
    """Casts `x` to `dtype` with ONNX's rules for rounding and saturation.

    16-bit float intermediates are normally kept in float32. As in ONNX Runtime, a cast to float16
    is only guaranteed to round if another cast follows it. A cast to bfloat16 always rounds, and a
    cast from bfloat16 rounds its input first.
    """
    if x.dtype == dtype:
        return x
    if isinstance(x.node.op, ExplicitCast) or (x.dtype == BFLOAT16 and x.node.inputs):
        x = round_to_half(x, x.dtype)
    if is_half(dtype):
        return round_to_half(cast(x, FLOAT32), dtype, is_optional=dtype == FLOAT16)
    if dtype == E8M0:
        mode = site.choice("round_mode", *_E8M0_CARRIES)
        return _to_power_of_two(cast(x, FLOAT32), mode, site.get("saturate"))
    if dtype in FLOAT8S:
        return (saturating_cast if site.get("saturate") else cast)(cast(x, FLOAT32), dtype)
    if dtype == FLOAT4:
        x = cast(x, FLOAT32)
        return saturating_cast(where(apply("equal", x, x), x, FORMATS[dtype].greatest), dtype)
    if shares_bytes(dtype):
        x = cast(x, register_dtype(x.dtype))
        return cast(_zero_if_outside(x, dtype) if is_float(x.dtype) else x, dtype)
    return cast(x, dtype)


def _zero_if_outside(x: Value, dtype: DType) -> Value:
    """Replaces floats outside the range of the integer `dtype` with 0.

    ONNX leaves this case undefined, and its reference implementation returns 0.
    """
    form = FORMATS[dtype]
    above = where(apply("less", form.least - 1, x), x, 0)
    return where(apply("less", x, form.greatest + 1), above, 0)


def _to_power_of_two(x: Value, mode: str, saturate: bool) -> Value:
    """Casts float32 to E8M0, whose 8 bits are a float32's exponent.

    ONNX does not define the result for negative numbers, so the sign is dropped.
    """
    least, greatest, infinity = 2**22, 254 << 23, 255 << 23
    size = apply("bitwise_and", bit_cast(x, UINT32), 2**31 - 1)
    inside = apply("minimum", apply("maximum", size, least), greatest)
    # E8M0's smallest value, 2⁻¹²⁷, is subnormal in float32. The range from there to 2⁻¹²⁶ has half
    # as many bit patterns as other powers of two, so stretch it before rounding.
    stretched = apply("multiply", apply("subtract", inside, least), 2)
    evened = where(apply("less", inside, 2 * least), stretched, inside)
    exponent = apply("shift_right", add(evened, _E8M0_CARRIES[mode]), 23)
    is_number = apply("less_equal", size, infinity) if saturate else apply("equal", size, inside)
    return bit_cast(cast(where(is_number, exponent, 255), UINT8), E8M0)


@operator("Cast")
def cast_(site: Site, x: Value) -> Value:
    return _as_asked(site, x, dtype_of(site.get("to")))


@operator("CastLike")
def cast_like(site: Site, x: Value, like: Value) -> Value:
    return _as_asked(site, x, like.dtype)


@form_check("BitCast")
def check_bit_cast(step: Step) -> None:
    if step.attributes["to"] == TensorProto.DOUBLE:
        raise UnsupportedError(_NO_FLOAT64_BITS)


@operator("BitCast")
def bit_cast_(site: Site, x: Value) -> Value:
    dtype = dtype_of(site.get("to"))
    # BitCast keeps the width, so a float32 that is cast to 64 bits was a float64 in the model.
    if x.dtype == FLOAT32 and FORMATS[dtype].bits == 64:
        raise UnsupportedError(f"{_NO_FLOAT64_BITS}.")
    return bit_cast(x, dtype)

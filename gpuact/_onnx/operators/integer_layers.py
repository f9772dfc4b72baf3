"""Matrix products and convolutions of 8-bit quantised integers (codes). Their sums are exact."""

from dataclasses import replace

from gpuact._core.dtypes import FLOAT32, FORMATS, INT32
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, runtime_operator, scalar, spread
from gpuact._onnx.operators.windows import windows_for
from gpuact._onnx.schemas import Ints
from gpuact._ops.codes import Quantized, centred, nearest_codes, quantize_dynamically, quotient
from gpuact._ops.constant import constant
from gpuact._ops.exact import integer_convolution, integer_product
from gpuact._ops.matmul import as_matrices, transposed, without_added_axes
from gpuact._ops.node import Value, along, per_channel
from gpuact._ops.pointwise import add, cast, multiply


def check_codes(codes: Value, zero_point: Value | None) -> None:
    """Checks that `codes` is int8 or uint8, and that its zero point has the same type.

    The signatures that are declared for ONNX Runtime's operators accept any type for both.
    """
    is_byte = FORMATS[codes.dtype].bits == 8 and codes.dtype.kind in "iu"
    require(is_byte, f"one of its quantised inputs is {codes.dtype}, but must be int8 or uint8.")
    if zero_point:
        require(
            zero_point.dtype == codes.dtype,
            f"a quantised input is {codes.dtype}, but its zero point is {zero_point.dtype}. They "
            "must have the same type.",
        )


def channels_first(site: Site, x: Value) -> Value:
    if not site.get("channels_last"):
        return x
    require(x.ndim >= 2, f"its input has shape {x.shape}, but channels_last needs at least 2 axes.")
    return x.permute((0, x.ndim - 1, *range(1, x.ndim - 1)))


def channels_as_given(site: Site, y: Value) -> Value:
    return y.permute((0, *range(2, y.ndim), 1)) if site.get("channels_last") else y


def _by_row(given: Value, a: Value) -> Value:
    """Shapes a scale or zero point of the left matrix `a`: one number, or one for each row."""
    if given.size == 1:
        return scalar(given)
    return spread(along(given, 0, 2) if given.ndim == 1 else given, a.narrow(a.ndim - 1, 0, 1))


def _by_column(given: Value, b: Value) -> Value:
    return scalar(given) if given.size == 1 else spread(given, b.narrow(b.ndim - 2, 0, 1))


def _sums(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    """Multiplies two stacks of matrices in integers, after subtracting their zero points."""
    check_codes(a, a_zero)
    check_codes(b, b_zero)
    left = centred(a, a_zero and _by_row(a_zero, a))
    return integer_product(left, centred(b, b_zero and _by_column(b_zero, b)))


def _sums_and_scale(a: Quantized, b: Quantized) -> tuple[Value, Value]:
    sums = _sums(a.codes, a.zero_point, b.codes, b.zero_point)
    return sums, multiply(_by_row(a.scale, a.codes), _by_column(b.scale, b.codes))


def _requantized(site: Site, sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    """Converts integer sums to the quantised output type.

    The scales are combined into one factor first, as in ONNX's reference and in ONNX Runtime.
    """
    check_codes(y_zero, None)
    factor = cast(quotient(scale, scalar(y_scale)), y_scale.dtype)
    known = site.knowledge.peek(factor)
    steps = multiply(centred(sums, None), factor if known is None else constant(known))
    return nearest_codes(steps, scalar(y_zero), y_zero.dtype)


@operator("MatMulInteger")
def matmul_integer(
    site: Site, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left, right = as_matrices("matmul", a, b)
    return without_added_axes(_sums(left, a_zero, right, b_zero), a, b)


@operator("QLinearMatMul")
def qlinear_matmul(site: Site, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    left, right = as_matrices("matmul", a, b)
    sides = Quantized(left, a_scale, a_zero), Quantized(right, b_scale, b_zero)
    return without_added_axes(_requantized(site, *_sums_and_scale(*sides), y_scale, y_zero), a, b)


@runtime_operator(
    "com.microsoft.MatMulIntegerToFloat",
    "A:* B:* a_scale:T b_scale:T a_zero_point:*? b_zero_point:*? bias:T?",
)
def matmul_integer_to_float(
    site: Site,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    left, right = as_matrices("matmul", a, b)
    wide = cast(a_scale, FLOAT32)
    sums, scale = _sums_and_scale(Quantized(left, wide, a_zero), Quantized(right, b_scale, b_zero))
    y = multiply(centred(sums, None), scale)
    return cast(without_added_axes(add(y, spread(bias, y)) if bias else y, a, b), a_scale.dtype)


@runtime_operator(
    "com.microsoft.DynamicQuantizeMatMul", "A:T B:* b_scale:T b_zero_point:*? bias:T?"
)
def dynamic_quantize_matmul(
    site: Site,
    x: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, a_scale, a_zero = quantize_dynamically(x)
    return cast(
        matmul_integer_to_float(site, a, b, a_scale, b_scale, a_zero, b_zero, bias), x.dtype
    )


@runtime_operator(
    "com.microsoft.QGemm",
    "A:* a_scale:T a_zero_point:* B:* b_scale:T b_zero_point:* C:I? y_scale:T? y_zero_point:*?",
    alpha=1.0,
    transA=0,
    transB=0,
)
def qgemm(
    site: Site,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
) -> Value:
    require(
        a.ndim == b.ndim == 2, f"A and B must both be 2-D, but have shapes {a.shape} and {b.shape}."
    )
    left = Quantized(
        transposed(a) if site.get("transA") else a, multiply(a_scale, site.get("alpha")), a_zero
    )
    right = Quantized(transposed(b) if site.get("transB") else b, b_scale, b_zero)
    sums, scale = _sums_and_scale(left, right)
    if c:
        require(c.dtype == INT32, f"its input C must be int32, not {c.dtype}.")
        sums = add(sums, spread(c, sums))
    if y_scale and y_zero:
        return _requantized(site, sums, scale, y_scale, y_zero)
    require(not (y_scale or y_zero), "it needs both y_scale and y_zero_point, or neither.")
    return multiply(centred(sums, None), scale)


def _by_filter(given: Value, weight: Value, axis: int) -> Value:
    """Shapes a weight's scale or zero point to broadcast, with the filters along `axis`."""
    if given.size == 1:
        return scalar(given)
    require(
        given.shape == weight.shape[:1],
        f"the weight's scale or zero point has shape {given.shape}, but must be one number, or "
        f"one for each filter of the weight, {weight.shape}.",
    )
    return along(given, axis, weight.ndim)


@operator("ConvInteger")
def conv_integer(
    site: Site, x: Value, weight: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    check_codes(x, x_zero)
    check_codes(weight, w_zero)
    windows, groups = windows_for(site, x, weight.shape[2:]), site.get("group")
    require(
        groups > 0 and x.shape[1] == groups * weight.shape[1],
        f"a weight of shape {weight.shape} with group={groups} does not fit an input of shape "
        f"{x.shape}. The input's channels must be group times the weight's axis 1.",
    )
    images = centred(x, x_zero and scalar(x_zero))
    filters = centred(weight, w_zero and _by_filter(w_zero, weight, 0))
    return integer_convolution(images, filters, windows, groups)


@runtime_operator(
    "com.microsoft.QLinearConv",
    "x:* x_scale:T x_zero_point:* w:* w_scale:T w_zero_point:* y_scale:T y_zero_point:* B:I?",
    auto_pad="NOTSET",
    channels_last=0,
    dilations=Ints(()),
    group=1,
    kernel_shape=Ints(()),
    pads=Ints(()),
    strides=Ints(()),
)
@operator("QLinearConv")
def qlinear_conv(site: Site, *inputs: Value) -> Value:
    x, x_scale, x_zero, weight, w_scale, w_zero, y_scale, y_zero, *rest = inputs
    sums = conv_integer(
        _with_kernel_shape(site, weight), channels_first(site, x), weight, x_zero, w_zero
    )
    if any(rest):
        require(rest[0].dtype == INT32, f"its bias must be int32, not {rest[0].dtype}.")
        sums = add(sums, per_channel(rest[0], sums))
    scale = multiply(scalar(x_scale), _by_filter(w_scale, weight, 1))
    return channels_as_given(site, _requantized(site, sums, scale, y_scale, y_zero))


def _with_kernel_shape(site: Site, weight: Value) -> Site:
    shape = list(site.get("kernel_shape") or weight.shape[2:])
    attributes = site.step.attributes | {"kernel_shape": shape}
    return site._replace(step=replace(site.step, attributes=attributes))

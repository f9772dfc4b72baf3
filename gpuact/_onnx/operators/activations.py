"""Activations that need more than a direct mapping to one function of `_ops/catalogue.py`."""

import math

from gpuact._core.dtypes import FLOAT32, UINT64, is_float, register_dtype
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, runtime_operator, scalar, spread, with_rank
from gpuact._ops.node import Value, along, reshape
from gpuact._ops.normalize import softmax
from gpuact._ops.pointwise import (
    add,
    apply,
    cast,
    multiply,
    subtract,
    where,
)

_SELU = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}


@operator("SpelledActivation")
def spelled_activation(site: Site, x: Value) -> Value:
    """Runs an activation that the loader recognised in a pattern of simpler nodes."""
    return with_rank(apply(site.get("name"), x, **site.get("params")), site.get("rank"))


@operator("Relu")
def relu(site: Site, x: Value) -> Value:
    return apply("relu", x) if is_float(x.dtype) else apply("maximum", x, 0)


@operator("Erf")
def erf(site: Site, x: Value) -> Value:
    return cast(apply("erf", x if is_float(x.dtype) else cast(x, FLOAT32)), x.dtype)


@operator("Selu")
def selu(site: Site, x: Value) -> Value:
    if all(math.isclose(site.get(key), usual, rel_tol=1e-7) for key, usual in _SELU.items()):
        return apply("selu", x)
    curve = apply("elu", cast(x, FLOAT32), alpha=site.get("alpha"))
    return cast(multiply(curve, site.get("gamma")), x.dtype)


@operator("ThresholdedRelu")
def thresholded_relu(site: Site, x: Value) -> Value:
    return apply("threshold", x, threshold=site.get("alpha"), value=0)


@operator("Shrink")
def shrink(site: Site, x: Value) -> Value:
    lambd, bias = site.get("lambd"), site.get("bias")
    if is_float(x.dtype):
        if lambd >= 0 and bias in (0, lambd):
            return apply("softshrink" if bias else "hardshrink", x, lambd=lambd)
        # NaN is neither above nor below the bounds, and must stay NaN.
        middle: Value | int = where(apply("equal", x, x), 0, x)
    else:
        # Use integer bounds and biases, because float ones would round `x` to float32.
        lambd, bias, middle = math.floor(lambd), int(bias) if bias.is_integer() else bias, 0
    wide = cast(x, register_dtype(x.dtype))
    above = where(apply("less", lambd, wide), subtract(wide, bias), middle)
    if x.dtype == UINT64 and lambd >= 0:
        # No uint64 is below −lambd, and the type cannot hold that bound, so skip the comparison.
        return cast(above, x.dtype)
    return cast(where(apply("less", wide, -lambd), add(wide, bias), above), x.dtype)


@operator("PRelu")
def prelu(site: Site, x: Value, slope: Value) -> Value:
    if site.opset < 7 and slope.shape == x.shape[1:2]:
        slope = along(slope, 1, x.ndim)
    slope = scalar(slope) if slope.size == 1 else spread(slope, x)
    if is_float(x.dtype):
        return apply("prelu", x, slope)
    return where(apply("less", x, 0), multiply(x, slope), x)


@operator("SwiGLU")
def swiglu(site: Site, gate: Value, linear: Value) -> Value:
    require(gate.shape == linear.shape, f"shapes {gate.shape} and {linear.shape} must be equal.")
    opened = apply("swish", gate, dtype=FLOAT32, alpha=site.get("alpha"))
    return apply("multiply", opened, linear, dtype=gate.dtype)


@operator("Clip")
def clip(site: Site, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if site.opset < 11:
        return apply("clip", x, min=site.get("min"), max=site.get("max"))
    bounds = {key: scalar(bound) for key, bound in (("min", low), ("max", high)) if bound}
    peeked = {key: site.knowledge.peek(bound) for key, bound in bounds.items()}
    known = {key: b.item() for key, b in peeked.items() if b is not None and not math.isnan(b)}
    if is_float(x.dtype) and len(known) == len(bounds):
        return apply("clip", x, **known)
    for key, bound in bounds.items():
        x = apply("maximum" if key == "min" else "minimum", x, bound)
    return x


def as_rows(site: Site, x: Value) -> tuple[Value, int]:
    """Returns the tensor and the axis that Softmax, LogSoftmax or Hardmax works along.

    Before opset 13, these operators flatten all the axes from `axis` on into one.
    """
    axis = site.axis(x)
    if site.opset < 13:
        x = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return x, axis


@operator("Softmax", "LogSoftmax")
def softmax_(site: Site, x: Value) -> Value:
    return reshape(softmax(*as_rows(site, x), log=site.op == "LogSoftmax"), x.shape)


@operator("SpelledSoftmax")
def spelled_softmax(site: Site, x: Value) -> Value:
    """Runs a softmax that the loader recognised in a pattern of simpler nodes."""
    return softmax(x, site.axis(x), site.get("log"))


@runtime_operator("com.microsoft.Gelu", "X:T")
@runtime_operator("com.microsoft.BiasGelu", "A:T B:T")
@runtime_operator("com.microsoft.FastGelu", "X:T bias:T?")
def runtime_gelu(site: Site, x: Value, bias: Value | None = None) -> Value:
    form = "tanh" if site.op.endswith("FastGelu") else "none"
    return apply("gelu", apply("add", x, spread(bias, x)) if bias else x, approximate=form)


@runtime_operator("com.microsoft.QuickGelu", "X:T", alpha=1.702)
def quick_gelu(site: Site, x: Value) -> Value:
    return apply("swish", x, alpha=site.get("alpha"))

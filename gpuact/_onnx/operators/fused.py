"""Fused layers that ONNX Runtime's optimiser creates, such as FusedConv and FusedGemm.

Each is expanded into standard operators, which gpuact's planner then fuses by its own rules.
"""

from dataclasses import replace
from typing import Any

from gpuact._core.errors import UnsupportedError
from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import (
    OPERATORS,
    Site,
    form_check,
    runtime_operator,
    spread,
)
from gpuact._onnx.schemas import Floats, Ints, signature
from gpuact._ops.matmul import product_of_any_rank, transposed
from gpuact._ops.node import Value
from gpuact._ops.pointwise import add, apply, cast, multiply

# The activations that a fused node may name. Each maps to the attributes of the standard operator
# that receive the node's activation parameters, in order.
_ACTIVATIONS = {
    "": (),
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}
# The opset in which each standard operator is run; `_OPSET` is the default. Opset 10 is the last in
# which Clip's bounds are attributes, and 14 is the first that has HardSwish.
_OPSETS = {"Clip": 10, "HardSwish": 14}
_OPSET = 13
_WINDOW: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "dilations": Ints(()),
    "group": 1,
    "kernel_shape": Ints(()),
    "pads": Ints(()),
    "strides": Ints(()),
}
_ACTIVATION_PARAMETERS = {f"activation_{name}": 0.0 for name in ("alpha", "beta", "gamma")}
_PRODUCT: dict[str, Any] = {"alpha": 1.0, "transA": 0, "transB": 0}


def _standard(site: Site, op: str, attributes: dict[str, Any], *inputs: Value | None) -> Value:
    """Runs the standard ONNX operator `op`, which ignores any attributes that it does not know."""
    opset = _OPSETS.get(op, _OPSET)
    given = {name: list(x) if isinstance(x, Ints) else x for name, x in attributes.items()}
    given = signature(op, opset).defaults | {name: x for name, x in given.items() if x != []}
    step = replace(site.step, op=op, opset=opset, attributes=given)
    result = OPERATORS[op](site._replace(step=step), *inputs)
    assert isinstance(result, Value)
    return result


def _activated(site: Site, x: Value) -> Value:
    name = site.get("activation", "")
    if not name:
        return x
    keys = _ACTIVATIONS[name]
    numbers = site.get("activation_params", [site.get(f"activation_{key}") for key in keys])
    require(
        len(numbers) >= len(keys),
        f"its activation {name} needs {len(keys)} activation_params, not {len(numbers)}.",
    )
    return _standard(site, name, dict(zip(keys, numbers)), x)


def channels_first(x: Value) -> Value:
    require(x.ndim > 2, f"shape {x.shape} is not (batch, height, width, channels).")
    return x.permute((0, x.ndim - 1, *range(1, x.ndim - 1)))


def channels_last(x: Value) -> Value:
    return x.permute((0, *range(2, x.ndim), 1))


@runtime_operator(
    "com.microsoft.FusedConv",
    "X:T W:T B:T? Z:T?",
    activation="",
    activation_params=Floats(()),
    **_WINDOW,
)
def fused_conv(
    site: Site, x: Value, weight: Value, bias: Value | None = None, skip: Value | None = None
) -> Value:
    y = _standard(site, "Conv", site.step.attributes, x, weight, bias)
    return _activated(site, add(y, spread(skip, y)) if skip else y)


@runtime_operator(
    "com.microsoft.NhwcFusedConv",
    "X:T W:T B:T? Z:T?",
    activation="",
    activation_params=Floats(()),
    **_WINDOW,
)
def nhwc_fused_conv(
    site: Site, x: Value, weight: Value, bias: Value | None = None, skip: Value | None = None
) -> Value:
    skip = skip and channels_first(skip)
    return channels_last(fused_conv(site, channels_first(x), weight, bias, skip))


@runtime_operator("com.microsoft.NhwcConv", "X:T W:T B:T?", **_WINDOW)
def nhwc_conv(site: Site, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """Runs a convolution whose input and weight both have their channels last.

    ONNX Runtime's optimiser writes the weight that way, although its documentation says otherwise.
    """
    return nhwc_fused_conv(site, x, channels_first(weight), bias)


@runtime_operator(
    "com.microsoft.NhwcMaxPool",
    "x:*",
    ceil_mode=0,
    **{name: default for name, default in _WINDOW.items() if name != "group"},
)
def nhwc_max_pool(site: Site, x: Value) -> Value:
    return channels_last(_standard(site, "MaxPool", site.step.attributes, channels_first(x)))


@runtime_operator(
    "com.microsoft.FusedGemm",
    "A:T B:T C:T?",
    activation="",
    beta=1.0,
    **_PRODUCT,
    **_ACTIVATION_PARAMETERS,
)
def fused_gemm(site: Site, a: Value, b: Value, c: Value | None = None) -> Value:
    return _activated(site, _standard(site, "Gemm", site.step.attributes, a, b, c))


@runtime_operator("com.microsoft.TransposeMatMul", "A:T B:T", **_PRODUCT)
@runtime_operator("com.microsoft.FusedMatMul", "A:T B:T", transBatchA=0, transBatchB=0, **_PRODUCT)
def fused_matmul(site: Site, a: Value, b: Value) -> Value:
    def arranged(x: Value, side: str) -> Value:
        if site.get(f"transBatch{side}"):
            require(
                a.ndim == b.ndim > 2,
                f"transBatch{side} needs two inputs of the same rank, 3 or more, but their shapes "
                f"are {a.shape} and {b.shape}.",
            )
            x = x.permute((*range(1, x.ndim - 1), 0, x.ndim - 1))
        return transposed(x) if site.get(f"trans{side}") and x.ndim > 1 else x

    y = product_of_any_rank("matmul", arranged(a, "A"), arranged(b, "B"))
    return cast(y if site.get("alpha") == 1 else multiply(y, site.get("alpha")), a.dtype)


@runtime_operator("com.microsoft.GemmFastGelu", "X:T W:T bias:T?")
def gemm_fast_gelu(site: Site, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = product_of_any_rank("matmul", x, weight)
    return cast(apply("gelu", add(y, spread(bias, y)) if bias else y, approximate="tanh"), x.dtype)


@runtime_operator("com.microsoft.BiasAdd", "X:T bias:T skip:T")
def bias_add(site: Site, x: Value, bias: Value, skip: Value) -> Value:
    return add(add(x, spread(bias, x)), spread(skip, x))


@runtime_operator("com.microsoft.BiasSplitGelu", "X:T bias:T")
def bias_split_gelu(site: Site, x: Value, bias: Value) -> Value:
    """Adds the bias, then multiplies the last axis's first half by the GELU of its second half."""
    require(
        x.ndim and x.shape[-1] % 2 == 0,
        f"its input has shape {x.shape}, but its last axis must have an even size.",
    )
    last, half, bias = x.ndim - 1, x.shape[-1] // 2, spread(bias, x).expand(x.shape)
    linear, gate = (add(x.narrow(last, n, half), bias.narrow(last, n, half)) for n in (0, half))
    return multiply(linear, apply("gelu", gate))


@form_check(*(f"com.microsoft.{name}" for name in ("FusedConv", "NhwcFusedConv", "FusedGemm")))
def _refuse_other_activations(step: Step) -> None:
    if step.attributes["activation"] not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {step.attributes['activation']!r} is not supported")

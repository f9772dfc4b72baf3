"""Arithmetic, comparisons, logic and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce

from gpuact._core.dtypes import BOOL, FLOAT32, INT64, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.operators.site import Site, along, operator, spread
from gpuact._onnx.tensors import dtype_of
from gpuact._ops.node import Value, full
from gpuact._ops.pointwise import (
    add,
    arithmetic,
    cast,
    compare,
    divide,
    multiply,
    negate,
    power,
    subtract,
    where,
)


def _power(base: Value, exponent: Value) -> Value:
    if is_float(base.dtype):
        return cast(power(base, exponent), base.dtype)
    # float32 would round a large whole power.
    exact = cast(power(cast(base, INT64), cast(exponent, INT64)), base.dtype)
    if not is_float(exponent.dtype):
        return exact
    is_whole = compare("equal", arithmetic("floor", exponent), exponent)
    return where(is_whole, exact, cast(power(cast(base, FLOAT32), exponent), base.dtype))


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": add,
    "Sub": subtract,
    "Mul": multiply,
    "Div": partial(arithmetic, "divide"),
    "Pow": _power,
    "Equal": partial(compare, "equal"),
    "Less": partial(compare, "less"),
    "LessOrEqual": partial(compare, "less_equal"),
    "Greater": lambda a, b: compare("less", b, a),
    "GreaterOrEqual": lambda a, b: compare("less_equal", b, a),
    "And": partial(arithmetic, "minimum"),
    "Or": partial(arithmetic, "maximum"),
    "Xor": partial(compare, "not_equal"),
}


def _tangent(x: Value) -> Value:
    sine, cosine = (arithmetic(name, x, dtype=FLOAT32) for name in ("sin", "cos"))
    return cast(divide(sine, cosine), x.dtype)


_UNARY: dict[str, Callable[[Value], Value]] = {
    **{op: partial(arithmetic, op.lower()) for op in ("Sin", "Cos", "Floor", "Ceil", "Round")},
    "Tan": _tangent,
    "Neg": negate,
    "Reciprocal": partial(divide, 1.0),
    "Not": lambda x: compare("equal", x, False),
    "IsNaN": lambda x: compare("not_equal", x, x),
    "Identity": lambda x: x,
}


@operator(*_BINARY)
def binary(site: Site, a: Value, b: Value) -> Value:
    if site.opset < 7 and site.get("broadcast") and site.get("axis") is not None:
        b = spread(along(b, site.axis(a), a.ndim), a)
    return _BINARY[site.op](a, b)


@operator(*_UNARY)
def unary(site: Site, x: Value) -> Value:
    return _UNARY[site.op](x)


@operator("Mod")
def mod(site: Site, a: Value, b: Value) -> Value:
    return arithmetic("fmod" if site.get("fmod") else "remainder", a, b)


@operator("Min", "Max")
def extreme(site: Site, *inputs: Value) -> Value:
    return reduce(partial(arithmetic, f"{site.op.lower()}imum"), inputs)


@operator("Sum", "Mean")
def total(site: Site, first: Value, *rest: Value) -> Value:
    summed = reduce(add, rest, cast(first, FLOAT32))
    return cast(divide(summed, 1 + len(rest)) if site.op == "Mean" else summed, first.dtype)


@operator("IsInf")
def is_inf(site: Site, x: Value) -> Value:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    hits = [compare("equal", x, infinity) for key, infinity in signs.items() if site.get(key)]
    return reduce(_BINARY["Or"], hits) if hits else full(x.shape, False, BOOL)


@operator("Where")
def where_(site: Site, condition: Value, a: Value, b: Value) -> Value:
    return where(condition, a, b)


@operator("Cast")
def cast_(site: Site, x: Value) -> Value:
    return cast(x, dtype_of(site.get("to")))


@operator("CastLike")
def cast_like(site: Site, x: Value, like: Value) -> Value:
    return cast(x, like.dtype)


@operator("Dropout")
def dropout(
    site: Site, x: Value, ratio: Value | None = None, training: Value | None = None
) -> list[Value]:
    if site.number(training, False) and site.number(ratio, 0.5):
        raise UnsupportedError("training mode is random. Export the model in eval mode.")
    return [x, full(x.shape, 1, BOOL if site.opset >= 10 else x.dtype)]

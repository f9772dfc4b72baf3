"""Elementwise operators: the functions of `_ops/catalogue.py`, and operators built from them."""

import math
from collections.abc import Callable
from functools import partial, reduce

from gpuact._core.dtypes import BOOL, FLOAT32, INT64, is_float, is_half
from gpuact._onnx.operators.site import Site, operator, spread
from gpuact._ops.catalogue import FUNCTIONS
from gpuact._ops.node import Value, along, full
from gpuact._ops.pointwise import (
    add,
    apply,
    cast,
    divide,
    power,
    round_to_half,
    where,
)


def _power(base: Value, exponent: Value) -> Value:
    if is_float(base.dtype):
        return cast(power(base, exponent), base.dtype)
    # Compute integer powers in int64, because float32 would round large results.
    exact = cast(power(cast(base, INT64), cast(exponent, INT64)), base.dtype)
    if not is_float(exponent.dtype):
        return exact
    is_whole = apply("equal", apply("floor", exponent), exponent)
    return where(is_whole, exact, cast(power(cast(base, FLOAT32), exponent), base.dtype))


_ROWS = {row.onnx: row for row in FUNCTIONS.values() if row.onnx}
_COMPOSED: dict[str, Callable[..., Value]] = {
    "Pow": _power,
    "Greater": lambda a, b: apply("less", b, a),
    "GreaterOrEqual": lambda a, b: apply("less_equal", b, a),
    "And": partial(apply, "minimum"),
    "Or": partial(apply, "maximum"),
    "Reciprocal": partial(divide, 1.0),
    "Not": lambda x: apply("equal", x, False),
    "IsNaN": lambda x: apply("not_equal", x, x),
}


@operator(*_ROWS, *_COMPOSED)
def elementwise(site: Site, *inputs: Value) -> Value:
    if site.opset < 7 and site.get("broadcast") and site.get("axis") is not None:
        a, b = inputs
        inputs = a, spread(along(b, site.axis(a), a.ndim), a)
    if site.op in _COMPOSED:
        return _COMPOSED[site.op](*inputs)
    row = _ROWS[site.op]
    given = {name: site.get(row.onnx_attributes.get(name, name)) for name in row.defaults}
    params = {name: value for name, value in given.items() if value is not None}
    return apply(row.name, *inputs, **params)


@operator("Mod")
def mod(site: Site, a: Value, b: Value) -> Value:
    return apply("fmod" if site.get("fmod") else "remainder", a, b)


@operator("BitShift")
def bit_shift(site: Site, x: Value, count: Value) -> Value:
    return apply(f"shift_{site.choice('direction', 'LEFT', 'RIGHT').lower()}", x, count)


@operator("Min", "Max")
def extreme(site: Site, *inputs: Value) -> Value:
    return reduce(partial(apply, f"{site.op.lower()}imum"), inputs)


@operator("Sum", "Mean")
def total(site: Site, first: Value, *rest: Value) -> Value:
    summed = reduce(add, rest, cast(first, FLOAT32))
    return cast(divide(summed, 1 + len(rest)) if site.op == "Mean" else summed, first.dtype)


@operator("IsInf")
def is_inf(site: Site, x: Value) -> Value:
    x = round_to_half(x, x.dtype) if is_half(x.dtype) else cast(x, FLOAT32)
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    hits = [apply("equal", x, infinity) for key, infinity in signs.items() if site.get(key)]
    return reduce(_COMPOSED["Or"], hits) if hits else full(x.shape, False, BOOL)

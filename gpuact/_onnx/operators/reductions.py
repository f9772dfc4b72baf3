"""Reductions, cumulative sums and products, ArgMax and ArgMin."""

import math
from collections.abc import Callable

from gpuact._core.dtypes import FLOAT32, register_dtype
from gpuact._core.view import Shape
from gpuact._onnx.errors import require
from gpuact._onnx.operators.activations import as_rows
from gpuact._onnx.operators.site import Site, operator
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Value, along, arange, full, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, power, subtract, where
from gpuact._ops.reduce import accumulate, arg_extreme, identity, running


def _fold(name: str) -> Callable[[Value, Shape], Value]:
    return lambda x, axes: accumulate(name, x, axes, keepdims=True) if axes else x


_sum = _fold("sum")


def _widened(x: Value) -> Value:
    return cast(x, register_dtype(x.dtype))


def _mean(x: Value, axes: Shape) -> Value:
    """Returns the mean over `axes`, or 0 if they are empty.

    ONNX leaves the mean of no elements undefined. ONNX Runtime returns 0, and models rely on that.
    """
    return apply("divide", _sum(x, axes), max(math.prod(x.shape[axis] for axis in axes), 1))


def _sum_of_sizes(x: Value, axes: Shape) -> Value:
    return _sum(apply("abs", x), axes)


def _sum_of_squares(x: Value, axes: Shape) -> Value:
    return _sum(multiply(_widened(x), x), axes)


def _length(x: Value, axes: Shape) -> Value:
    return apply("sqrt", cast(_sum_of_squares(x, axes), FLOAT32))


def _log_sum_exp(x: Value, axes: Shape) -> Value:
    x = cast(x, FLOAT32)
    largest = _fold("max")(x, axes)
    shift = where(apply("less", apply("abs", largest), math.inf), largest, 0)
    return add(apply("log", _sum(apply("exp", subtract(x, shift)), axes)), shift)


# Each function keeps the reduced axes, with size 1.
_REDUCTIONS: dict[str, Callable[[Value, Shape], Value]] = {
    **{f"Reduce{name}": _fold(name.lower()) for name in ("Sum", "Prod", "Max", "Min")},
    "ReduceMean": _mean,
    "ReduceL1": _sum_of_sizes,
    "ReduceL2": _length,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceLogSum": lambda x, axes: apply("log", cast(_sum(x, axes), FLOAT32)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _unless_kept(site: Site, x: Value, axes: Shape) -> Value:
    if site.get("keepdims"):
        return x
    return reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


@operator(*_REDUCTIONS)
def reduce(site: Site, x: Value, named: Value | None = None) -> Value:
    listed = site.numbers(named, "axes")
    axes = tuple({resolve_axis("axes", axis, x.shape) for axis in listed})
    if not axes and not site.get("noop_with_empty_axes"):
        axes = tuple(range(x.ndim))
    return _unless_kept(site, cast(_REDUCTIONS[site.op](x, axes), x.dtype), axes)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(site: Site, x: Value) -> Value:
    require(x.ndim >= 2, f"its input has shape {x.shape}, but must be (N, C, ...).")
    fold = _mean if site.op == "GlobalAveragePool" else _fold("max")
    return cast(fold(x, tuple(range(2, x.ndim))), x.dtype)


@operator("GlobalLpPool")
def global_lp_pool(site: Site, x: Value) -> Value:
    require(x.ndim >= 2, f"its input has shape {x.shape}, but must be (N, C, ...).")
    p = site.get("p")
    require(p > 0, f"p is {p}, and must be positive.")
    powers = power(apply("abs", cast(x, FLOAT32)), p)
    return cast(power(_sum(powers, tuple(range(2, x.ndim))), 1 / p), x.dtype)


@operator("LpNormalization")
def lp_normalization(site: Site, x: Value) -> Value:
    require(site.get("p") in (1, 2), f"p must be 1 or 2, not {site.get('p')}.")
    norm = (_length if site.get("p") == 2 else _sum_of_sizes)(x, (site.axis(x),))
    return cast(where(apply("equal", norm, 0), 0, divide(x, norm)), x.dtype)


@operator("ArgMax", "ArgMin")
def arg_extreme_(site: Site, x: Value) -> Value:
    axis = site.axis(x)
    places = arg_extreme(site.op[3:].lower(), x, axis, bool(site.get("select_last_index")))
    return _unless_kept(site, places, (axis,))


@operator("Hardmax")
def hardmax(site: Site, x: Value) -> Value:
    rows, axis = as_rows(site, x)
    places = along(arange(rows.shape[axis]), axis, rows.ndim)
    return reshape(cast(apply("equal", places, arg_extreme("max", rows, axis)), x.dtype), x.shape)


@operator("CumSum", "CumProd")
def cumulative(site: Site, x: Value, named: Value) -> Value:
    name, axis = site.op[3:].lower(), resolve_axis("axis", site.number(named), x.shape)
    length = x.shape[axis]

    def directed(value: Value) -> Value:
        return value.narrow(axis, length - 1, length, -1) if site.get("reverse") else value

    terms = directed(x)
    if site.get("exclusive") and length:
        terms = pad(terms, {axis: (1, -1)}, full((), identity(name, x.dtype), x.dtype))
    return directed(cast(running(name, terms, axis), x.dtype))


@operator("LogCumSumExp")
def log_cum_sum_exp(site: Site, x: Value) -> Value:
    return cast(running("logsumexp", x, site.axis(x)), x.dtype)

"""The elementwise functions that NumPy lacks, written in NumPy. They share no code with the WGSL.

The host folds constants with them, and `gpuact check` takes them, in float64, as the truth. So each
keeps its digits in the tails, and gives the limit at ±inf. The tests hold them against mpmath.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuact._core.dtypes import Array, is_float

SELU_GAIN = 1.0507009873554804934193349852946
SELU_ALPHA = 1.6732632423543772848170429916717
GELU_SCALE = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715


def in_float64(function: Callable[..., Any], x: Array, params: Mapping[str, Any]) -> Array:
    """An activation or its slope at `x`. NaN stays NaN, even where a comparison would drop it."""
    with np.errstate(all="ignore"):
        wide = np.asarray(x, np.float64)
        return np.where(np.isnan(wide), np.nan, function(wide, **params))


def times(a: Any, b: Any) -> Array:
    """a * b, where a factor that has reached 0 outweighs an infinite one."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def bound(value: float | None, absent: float = math.nan) -> float:
    """A bound is compared in float32, as in PyTorch."""
    return absent if value is None else float(np.float32(value))


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def erf(x: Array) -> Array:
    return _each(math.erf, x)


def normal_cdf(x: Array) -> Array:
    return _each(math.erfc, x * -math.sqrt(0.5)) / 2


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def log_one_plus_exp(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(beta * x > threshold, x, log_one_plus_exp(beta * x) / beta)


def gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return times(x, sigmoid(GELU_SCALE * x * (1 + GELU_CUBIC * x * x)))
    return times(x, normal_cdf(x))


def hard_line(x: Array, alpha: float, beta: float) -> Array:
    """alpha * x + beta, measured from its root so that nothing cancels there."""
    return (x + beta / alpha) * alpha if alpha else np.full_like(x, beta)


def clip(x: Array, min: float | None, max: float | None) -> Any:
    return np.minimum(np.maximum(x, bound(min, -np.inf)), bound(max, np.inf))


def tanhshrink(x: Array) -> Array:
    s = x * x
    series = x * s * (1 / 3 - s * (2 / 15 - s * (17 / 315 - s * (62 / 2835 - s * 1382 / 155925))))
    return np.where(s < 0.005, series, x - np.tanh(x))


def divide(a: Array, b: Array) -> Any:
    """Integers are divided toward zero, as in C."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def floor_divide(a: Array, b: Array) -> Any:
    """With an infinite operand it is the plain quotient, as the array API standard has it."""
    return np.where(np.isinf(a) | np.isinf(b), a / b, a // b) if is_float(a.dtype) else a // b


def next_after(a: Array, b: Array) -> Array:
    """Of two equal operands it gives b. NumPy gives a in float16, which differs for zeros."""
    return np.where(a == b, b, np.nextafter(a, b))


def power(base: Array, exponent: Array) -> Any:
    """A negative power of an integer is rounded toward zero."""
    if is_float(base.dtype):
        return base**exponent
    return np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))

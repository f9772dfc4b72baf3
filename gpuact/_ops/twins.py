"""NumPy versions (*twins*) of the elementwise functions that NumPy lacks.

Constant folding uses them, and `gpuact check` runs them in float64 as its reference. So they share
no code with the WGSL, stay accurate for very large and very small arguments, and return the limit
at ±inf. The tests compare them with mpmath.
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
    """Evaluates an activation or its slope in float64. A NaN in `x` always gives NaN."""
    with np.errstate(all="ignore"):
        wide = np.asarray(x, np.float64)
        return np.where(np.isnan(wide), np.nan, function(wide, **params))


def times(a: Any, b: Any) -> Array:
    """Returns a * b, except that 0 times an infinity or NaN is 0."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def bound(value: float | None, absent: float = math.nan) -> float:
    """Rounds a bound to float32, in which PyTorch compares it. None becomes `absent`."""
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
    """Returns alpha * x + beta, computed as alpha * (x − root) to avoid cancellation."""
    return (x + beta / alpha) * alpha if alpha else np.full_like(x, beta)


def clip(x: Array, min: float | None, max: float | None) -> Any:
    return np.minimum(np.maximum(x, bound(min, -np.inf)), bound(max, np.inf))


def tanhshrink(x: Array) -> Array:
    """Returns x − tanh(x). Near 0, where the two would cancel, it uses the Taylor series."""
    s = x * x
    series = x * s * (1 / 3 - s * (2 / 15 - s * (17 / 315 - s * (62 / 2835 - s * 1382 / 155925))))
    return np.where(s < 0.005, series, x - np.tanh(x))


def divide(a: Array, b: Array) -> Any:
    """Returns a / b. Integer quotients are truncated toward zero, as in C."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def floor_divide(a: Array, b: Array) -> Any:
    """Returns a // b, or a / b if an operand is infinite, as the array API standard specifies."""
    return np.where(np.isinf(a) | np.isinf(b), a / b, a // b) if is_float(a.dtype) else a // b


def next_after(a: Array, b: Array) -> Array:
    """Like `np.nextafter`, but always returns `b` if a == b.

    For float16, NumPy returns `a`, which is different when the two are zeros of opposite signs.
    """
    return np.where(a == b, b, np.nextafter(a, b))


def power(base: Array, exponent: Array) -> Any:
    """Returns base ** exponent. A negative power of an integer is truncated toward zero."""
    if is_float(base.dtype):
        return base**exponent
    return np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))

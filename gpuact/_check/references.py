"""What each activation and its slope are, in float64, with the limits at the infinities.

The tests hold these against mpmath. They share no code with the shaders.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Reference:
    """The truth for one activation. Both functions take x, then every parameter by name."""

    value: Function
    slope: Function
    variants: tuple[Mapping[str, Any], ...] = ()
    """Parameters to check besides the defaults."""
    variants_scale_x: bool = False
    """Whether they scale x before the curve, which magnifies the rounding of that product."""


_SELU_GAIN = 1.0507009873554804934193349852946
_SELU_ALPHA = 1.6732632423543772848170429916717
_GELU_SCALE = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715


def _times(a: Any, b: Any) -> Array:
    """a * b, where a factor that has reached 0 outweighs an infinite one."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _bound(value: float | None, absent: float = math.nan) -> float:
    """A bound is compared in float32, as in PyTorch."""
    return absent if value is None else float(np.float32(value))


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _sigmoid_slope(x: Array) -> Any:
    return _sigmoid(x) * _sigmoid(-x)


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _tanh_slope(x: Array) -> Any:
    return 1 / np.cosh(x) ** 2


def _normal_cdf(x: Array) -> Array:
    return _each(math.erfc, x * -math.sqrt(0.5)) / 2


def _gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return _times(x, _sigmoid(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x)))
    return _times(x, _normal_cdf(x))


def _gelu_slope(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        z = _GELU_SCALE * x * (1 + _GELU_CUBIC * x * x)
        stretch = _GELU_SCALE * x * (1 + 3 * _GELU_CUBIC * x * x)
        return _sigmoid(z) + _times(stretch, _sigmoid_slope(z))
    return _normal_cdf(x) + _times(x, np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _silu_slope(x: Array) -> Any:
    return _sigmoid(x) + _times(x, _sigmoid_slope(x))


def _mish_slope(x: Array) -> Any:
    soft = _softplus(x)
    return np.tanh(soft) + _times(x, _tanh_slope(soft) * _sigmoid(x))


def _hard_line(x: Array, alpha: float, beta: float) -> Array:
    # Measured from the root, the default is exactly (x + 3) / 6 where that is small.
    return (x + beta / alpha) * alpha if alpha else np.full_like(x, beta)


def _hardsigmoid_slope(x: Array, alpha: float, beta: float) -> Any:
    line = _hard_line(x, alpha, beta)
    return alpha * ((line > 0) & (line < 1))


def _tanhshrink(x: Array) -> Array:
    s = x * x
    series = x * s * (1 / 3 - s * (2 / 15 - s * (17 / 315 - s * (62 / 2835 - s * 1382 / 155925))))
    return np.where(s < 0.005, series, x - np.tanh(x))


REFERENCES: dict[str, Reference] = {
    "relu": Reference(lambda x: np.maximum(x, 0), lambda x: x > 0),
    "relu1": Reference(lambda x: np.clip(x, -1, 1), lambda x: np.abs(x) < 1),
    "relu6": Reference(lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6)),
    "leaky_relu": Reference(
        lambda x, negative_slope: np.where(x > 0, x, _times(negative_slope, x)),
        lambda x, negative_slope: np.where(x > 0, 1, negative_slope),
        ({"negative_slope": -2}, {"negative_slope": 0}),
    ),
    "elu": Reference(
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
        lambda x, alpha: np.where(x > 0, 1, alpha * np.exp(x)),
        ({"alpha": 0.3},),
    ),
    "sigmoid": Reference(_sigmoid, _sigmoid_slope),
    "hardsigmoid": Reference(
        lambda x, alpha, beta: np.clip(_hard_line(x, alpha, beta), 0, 1),
        _hardsigmoid_slope,
        ({"alpha": 0.2},),
        variants_scale_x=True,
    ),
    "hardswish": Reference(
        lambda x: _times(x, np.clip((x + 3) / 6, 0, 1)),
        lambda x: np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0),
    ),
    "softplus": Reference(
        lambda x, beta, threshold: np.where(beta * x > threshold, x, _softplus(beta * x) / beta),
        lambda x, beta, threshold: np.where(beta * x > threshold, 1, _sigmoid(beta * x)),
        ({"beta": 5},),
        variants_scale_x=True,
    ),
    "mish": Reference(lambda x: _times(x, np.tanh(_softplus(x))), _mish_slope),
    "tanh": Reference(np.tanh, _tanh_slope),
    "scaled_tanh": Reference(
        lambda x, a, b: a * np.tanh(_times(b, x)),
        lambda x, a, b: a * b * _tanh_slope(_times(b, x)),
        ({"a": 1.7159, "b": 0.6667},),
        variants_scale_x=True,
    ),
    "gelu": Reference(_gelu, _gelu_slope, ({"approximate": "tanh"},), variants_scale_x=True),
    "silu": Reference(lambda x: _times(x, _sigmoid(x)), _silu_slope),
    "swish": Reference(
        lambda x, alpha: _times(x, _sigmoid(_times(alpha, x))),
        lambda x, alpha: _silu_slope(_times(alpha, x)),
        ({"alpha": 1.702},),
        variants_scale_x=True,
    ),
    "selu": Reference(
        lambda x: _SELU_GAIN * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
        lambda x: _SELU_GAIN * np.where(x > 0, 1, _SELU_ALPHA * np.exp(x)),
    ),
    "celu": Reference(
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
        lambda x, alpha: np.where(x > 0, 1, np.exp(x / alpha)),
        ({"alpha": 0.3},),
        variants_scale_x=True,
    ),
    "hardtanh": Reference(
        lambda x, min_val, max_val: np.clip(x, _bound(min_val), _bound(max_val)),
        lambda x, min_val, max_val: (x > _bound(min_val)) & (x < _bound(max_val)),
        ({"min_val": 0, "max_val": 0.3},),
    ),
    "clip": Reference(
        lambda x, min, max: np.minimum(np.maximum(x, _bound(min, -np.inf)), _bound(max, np.inf)),
        lambda x, min, max: (x >= _bound(min, -np.inf)) & (x <= _bound(max, np.inf)),
        ({"min": 0, "max": 0.3},),
    ),
    "softsign": Reference(
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
        lambda x: 1 / (1 + np.abs(x)) ** 2,
    ),
    "logsigmoid": Reference(lambda x: -_softplus(-x), lambda x: _sigmoid(-x)),
    "tanhshrink": Reference(_tanhshrink, lambda x: np.tanh(x) ** 2),
    "hardshrink": Reference(
        lambda x, lambd: np.where(np.abs(x) > _bound(lambd), x, 0),
        lambda x, lambd: np.abs(x) > _bound(lambd),
        ({"lambd": 0.3},),
    ),
    "softshrink": Reference(
        lambda x, lambd: x - np.clip(x, -_bound(lambd), _bound(lambd)),
        lambda x, lambd: np.abs(x) > _bound(lambd),
        ({"lambd": 0.3},),
    ),
    "threshold": Reference(
        lambda x, threshold, value: np.where(x > _bound(threshold), x, value),
        lambda x, threshold, value: x > _bound(threshold),
        ({"threshold": 0, "value": -1},),
    ),
    "abs": Reference(np.abs, np.sign),
    "exp": Reference(np.exp, np.exp),
    # Adding 0 turns -0 into 0.
    "log": Reference(np.log, lambda x: 1 / (x + 0.0)),
    "sqrt": Reference(np.sqrt, lambda x: 0.5 / np.sqrt(x + 0.0)),
    "erf": Reference(
        lambda x: _each(math.erf, x), lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x)
    ),
    "sign": Reference(np.sign, np.zeros_like),
}

"""The float64 reference for each activation's slope, and the parameters to check it with.

The reference for an activation's value is not here: it is the NumPy function (the *twin*) in the
activation's entry in `_ops/catalogue.py`. The tests compare both references with mpmath, and
neither shares code with the shaders.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuact._core.dtypes import Array
from gpuact._ops.twins import (
    GELU_CUBIC,
    GELU_SCALE,
    SELU_ALPHA,
    SELU_GAIN,
    bound,
    hard_line,
    log_one_plus_exp,
    normal_cdf,
    sigmoid,
    times,
)


@dataclass(frozen=True)
class Reference:
    slope: Callable[..., Any]
    """The derivative. It takes x, and then every parameter by name."""
    variants: tuple[Mapping[str, Any], ...] = ()
    """Sets of parameters to check in addition to the defaults."""
    variants_scale_x: bool = False
    """Whether these parameters multiply x first. The function magnifies that rounding error."""


def _sigmoid_slope(x: Array) -> Any:
    return sigmoid(x) * sigmoid(-x)


def _tanh_slope(x: Array) -> Any:
    return 1 / np.cosh(x) ** 2


def _gelu_slope(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        z = GELU_SCALE * x * (1 + GELU_CUBIC * x * x)
        stretch = GELU_SCALE * x * (1 + 3 * GELU_CUBIC * x * x)
        return sigmoid(z) + times(stretch, _sigmoid_slope(z))
    return normal_cdf(x) + times(x, np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _silu_slope(x: Array) -> Any:
    return sigmoid(x) + times(x, _sigmoid_slope(x))


def _mish_slope(x: Array) -> Any:
    soft = log_one_plus_exp(x)
    return np.tanh(soft) + times(x, _tanh_slope(soft) * sigmoid(x))


def _hardsigmoid_slope(x: Array, alpha: float, beta: float) -> Any:
    line = hard_line(x, alpha, beta)
    return alpha * ((line > 0) & (line < 1))


REFERENCES: dict[str, Reference] = {
    "relu": Reference(lambda x: x > 0),
    "relu1": Reference(lambda x: np.abs(x) < 1),
    "relu6": Reference(lambda x: (x > 0) & (x < 6)),
    "leaky_relu": Reference(
        lambda x, negative_slope: np.where(x > 0, 1, negative_slope),
        ({"negative_slope": -2}, {"negative_slope": 0}),
    ),
    "elu": Reference(lambda x, alpha: np.where(x > 0, 1, alpha * np.exp(x)), ({"alpha": 0.3},)),
    "sigmoid": Reference(_sigmoid_slope),
    "hardsigmoid": Reference(_hardsigmoid_slope, ({"alpha": 0.2},), variants_scale_x=True),
    "hardswish": Reference(lambda x: np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0)),
    "softplus": Reference(
        lambda x, beta, threshold: np.where(beta * x > threshold, 1, sigmoid(beta * x)),
        ({"beta": 5},),
        variants_scale_x=True,
    ),
    "mish": Reference(_mish_slope),
    "tanh": Reference(_tanh_slope),
    "scaled_tanh": Reference(
        lambda x, a, b: a * b * _tanh_slope(times(b, x)),
        ({"a": 1.7159, "b": 0.6667},),
        variants_scale_x=True,
    ),
    "gelu": Reference(_gelu_slope, ({"approximate": "tanh"},)),
    "silu": Reference(_silu_slope),
    "swish": Reference(
        lambda x, alpha: _silu_slope(times(alpha, x)), ({"alpha": 1.702},), variants_scale_x=True
    ),
    "selu": Reference(lambda x: SELU_GAIN * np.where(x > 0, 1, SELU_ALPHA * np.exp(x))),
    "celu": Reference(
        lambda x, alpha: np.where(x > 0, 1, np.exp(x / alpha)),
        ({"alpha": 0.3},),
        variants_scale_x=True,
    ),
    "hardtanh": Reference(
        lambda x, min_val, max_val: (x > bound(min_val)) & (x < bound(max_val)),
        ({"min_val": 0, "max_val": 0.3},),
    ),
    "clip": Reference(
        lambda x, min, max: (x >= bound(min, -np.inf)) & (x <= bound(max, np.inf)),
        ({"min": 0, "max": 0.3},),
    ),
    "softsign": Reference(lambda x: 1 / (1 + np.abs(x)) ** 2),
    "logsigmoid": Reference(lambda x: sigmoid(-x)),
    "tanhshrink": Reference(lambda x: np.tanh(x) ** 2),
    "hardshrink": Reference(lambda x, lambd: np.abs(x) > bound(lambd), ({"lambd": 0.3},)),
    "softshrink": Reference(lambda x, lambd: np.abs(x) > bound(lambd), ({"lambd": 0.3},)),
    "threshold": Reference(
        lambda x, threshold, value: x > bound(threshold), ({"threshold": 0, "value": -1},)
    ),
    "abs": Reference(np.sign),
    "exp": Reference(np.exp),
    # Adding 0 turns -0 into 0.
    "log": Reference(lambda x: 1 / (x + 0.0)),
    "sqrt": Reference(lambda x: 0.5 / np.sqrt(x + 0.0)),
    "erf": Reference(lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "sign": Reference(np.zeros_like),
    "atan": Reference(lambda x: 1 / (1 + x * x)),
}

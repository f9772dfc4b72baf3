"""The rows of `catalogue.py` for the trigonometric, hyperbolic and logarithmic functions.

Each slope (derivative) is written to avoid cancellation, and to overflow only where its true value
does.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuact._ops.function import Function


def _row(name: str, twin: Any, *slopes: Callable[..., Any], in_onnx: bool = True) -> Function:
    """Builds a row from the function's NumPy version and its partial derivative for each operand.

    A slope is called as `slope(f, *operands)`, with the operands in float32. `f.<name>(...)`
    applies a function of the catalogue.
    """

    def derivative(slope: Callable[..., Any]) -> Callable[..., Any]:
        return lambda f, g, y, *operands: f.multiply(g, slope(f, *map(f.in_float32, operands)))

    return Function(
        name,
        f"{name}(a)" if len(slopes) == 1 else f"{name}(a, b)",
        twin,
        derivatives=tuple(map(derivative, slopes)),
        onnx=name.capitalize() if in_onnx else "",
    )


def _one_minus_square(f: Any, x: Any) -> Any:
    return f.multiply(f.subtract(1, x), f.add(1, x))


def _tan_slope(f: Any, x: Any) -> Any:
    tangent = f.tan(x)
    return f.add(1, f.multiply(tangent, tangent))


def _acosh_slope(f: Any, x: Any) -> Any:
    return f.divide(f.divide(1, f.sqrt(f.subtract(x, 1))), f.sqrt(f.add(x, 1)))


def _over_square_of_radius(f: Any, top: Any, a: Any, b: Any) -> Any:
    """Returns top / (a² + b²), or 0 where a = b = 0, as in PyTorch."""
    radius = f.hypot(a, b)
    return f.where(f.equal(radius, 0), 0, f.divide(f.divide(top, radius), radius))


ELEMENTARY = (
    _row("sin", np.sin, lambda f, x: f.cos(x)),
    _row("cos", np.cos, lambda f, x: f.negate(f.sin(x))),
    _row("tan", np.tan, _tan_slope),
    _row("asin", np.arcsin, lambda f, x: f.divide(1, f.sqrt(_one_minus_square(f, x)))),
    _row("acos", np.arccos, lambda f, x: f.divide(-1, f.sqrt(_one_minus_square(f, x)))),
    _row("sinh", np.sinh, lambda f, x: f.cosh(x)),
    _row("cosh", np.cosh, lambda f, x: f.sinh(x)),
    _row("asinh", np.arcsinh, lambda f, x: f.divide(1, f.hypot(x, 1))),
    _row("acosh", np.arccosh, _acosh_slope),
    _row("atanh", np.arctanh, lambda f, x: f.divide(1, _one_minus_square(f, x))),
    _row("expm1", np.expm1, lambda f, x: f.exp(x)),
    _row("log1p", np.log1p, lambda f, x: f.divide(1, f.add(1, x))),
    _row("log2", np.log2, lambda f, x: f.divide(1 / math.log(2), x), in_onnx=False),
    _row("log10", np.log10, lambda f, x: f.divide(1 / math.log(10), x), in_onnx=False),
    _row(
        "atan2",
        np.arctan2,
        lambda f, a, b: _over_square_of_radius(f, b, a, b),
        lambda f, a, b: _over_square_of_radius(f, f.negate(a), a, b),
        in_onnx=False,
    ),
    _row(
        "hypot",
        np.hypot,
        lambda f, a, b: f.divide(a, f.hypot(a, b)),
        lambda f, a, b: f.divide(b, f.hypot(a, b)),
        in_onnx=False,
    ),
    _row(
        "logaddexp",
        np.logaddexp,
        lambda f, a, b: f.sigmoid(f.subtract(a, b)),
        lambda f, a, b: f.sigmoid(f.subtract(b, a)),
        in_onnx=False,
    ),
)

"""Float64 references for the elementwise functions that are not activations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuact._check import pairs
from gpuact._core.dtypes import Array
from gpuact._ops import twins


@dataclass(frozen=True)
class FunctionCase:
    """One function to check: its reference (`truth`), its derivatives, and what it guarantees."""

    name: str
    """The function's name in `gpuact`."""
    truth: Callable[..., Any]
    slopes: tuple[Callable[..., Any], ...]
    """The partial derivative for each operand. Each of these functions takes all the operands."""
    hard_pairs: pairs.Sampler | None = None
    """For a function of two operands, a sampler of the pairs that are hardest to get right."""
    is_exact: bool = False
    """Whether the result must be exact. If so, the reference uses the operands' own dtype."""
    flushes: bool = False
    """Whether the function is one GPU instruction, which may treat a subnormal operand as 0."""
    signs_zero: bool = True
    """Whether the sign of a zero result is guaranteed."""
    cancelling_term: Callable[..., Any] | None = None
    """Computes a term that may be far larger than the result. Errors are in ULP of that term."""

    def __str__(self) -> str:
        return self.name

    @property
    def scales_x(self) -> bool:
        return False

    @property
    def arity(self) -> int:
        return len(self.slopes)

    def value(self, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            given = operands if self.is_exact else [x.astype(np.float64) for x in operands]
            return np.asarray(self.truth(*given), np.float64)


def _constant(slope: float) -> Callable[..., Array]:
    return lambda x, *_: np.full_like(x, slope)


def _share_of_larger(a: Array, b: Array) -> Any:
    """The slope of maximum(a, b) in a: 1 where a is larger, 1/2 at a tie, and otherwise 0."""
    return (a > b) + (a == b) / 2


def _step(name: str) -> FunctionCase:
    return FunctionCase(name, getattr(np, name), (_ZERO,), is_exact=True)


_ZERO, _ONE = _constant(0), _constant(1)

_CASES = (
    FunctionCase("sin", np.sin, (np.cos,)),
    FunctionCase("cos", np.cos, (lambda x: -np.sin(x),)),
    FunctionCase("tan", np.tan, (lambda x: 1 / np.cos(x) ** 2,)),
    FunctionCase("asin", np.arcsin, (lambda x: 1 / np.sqrt(1 - x * x),)),
    FunctionCase("acos", np.arccos, (lambda x: -1 / np.sqrt(1 - x * x),)),
    FunctionCase("sinh", np.sinh, (np.cosh,)),
    FunctionCase("cosh", np.cosh, (np.sinh,)),
    FunctionCase("asinh", np.arcsinh, (lambda x: 1 / np.sqrt(x * x + 1),)),
    FunctionCase("acosh", np.arccosh, (lambda x: 1 / np.sqrt(x * x - 1),)),
    FunctionCase("atanh", np.arctanh, (lambda x: 1 / (1 - x * x),)),
    FunctionCase("expm1", np.expm1, (np.exp,)),
    FunctionCase("log1p", np.log1p, (lambda x: 1 / (1 + x),)),
    FunctionCase("log2", np.log2, (lambda x: 1 / (x * math.log(2)),)),
    FunctionCase("log10", np.log10, (lambda x: 1 / (x * math.log(10)),)),
    FunctionCase("reciprocal", np.reciprocal, (lambda x: -1 / (x * x),)),
    FunctionCase("square", np.square, (lambda x: 2 * x,)),
    FunctionCase("negative", np.negative, (_constant(-1),), is_exact=True),
    *map(_step, ("floor", "ceil", "round", "trunc")),
    FunctionCase("add", np.add, (_ONE, _ONE), flushes=True),
    FunctionCase("subtract", np.subtract, (_ONE, _constant(-1)), flushes=True),
    FunctionCase("multiply", np.multiply, (lambda a, b: b, lambda a, b: a), flushes=True),
    FunctionCase(
        "divide", np.divide, (lambda a, b: 1 / b, lambda a, b: -a / (b * b)), pairs.near_multiples
    ),
    FunctionCase("floor_divide", twins.floor_divide, (_ZERO, _ZERO), pairs.near_multiples),
    FunctionCase("remainder", np.remainder, (_ONE, lambda a, b: -(a // b)), pairs.near_multiples),
    FunctionCase(
        "pow",
        np.power,
        # The slope's exponent, b - 1, is rounded to float32, as it is in PyTorch.
        (lambda a, b: b * a ** (b - 1).astype(np.float32), lambda a, b: a**b * np.log(a)),
        pairs.powers_in_range,
    ),
    FunctionCase(
        "atan2",
        np.arctan2,
        (lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)),
    ),
    FunctionCase(
        "hypot", np.hypot, (lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b))
    ),
    FunctionCase(
        "logaddexp",
        np.logaddexp,
        (lambda a, b: twins.sigmoid(a - b), lambda a, b: twins.sigmoid(b - a)),
        pairs.comparable_terms,
        signs_zero=False,
        cancelling_term=lambda a, b: np.log1p(np.exp(-np.abs(a - b))),
    ),
    FunctionCase(
        "maximum",
        np.maximum,
        (_share_of_larger, lambda a, b: _share_of_larger(b, a)),
        is_exact=True,
        signs_zero=False,
    ),
    FunctionCase(
        "minimum",
        np.minimum,
        (lambda a, b: _share_of_larger(b, a), _share_of_larger),
        is_exact=True,
        signs_zero=False,
    ),
    FunctionCase("copysign", np.copysign, (lambda a, b: np.sign(a * b), _ZERO), is_exact=True),
    FunctionCase("nextafter", twins.next_after, (lambda a, b: a != b, _ZERO), is_exact=True),
)

FUNCTION_CASES = {case.name: case for case in _CASES}

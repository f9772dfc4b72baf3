"""The registry of pointwise activations: one row each, beside its file in wgsl/activations."""

import difflib
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, Literal

import numpy as np

from gpuact._core.errors import ParameterError

Kernel = tuple[str, tuple[float, ...]]


class _Required(Enum):
    REQUIRED = "required"


REQUIRED: Final = _Required.REQUIRED
"""Stands in `Entry.defaults` for a parameter that has no default."""

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take."""

    description: str
    admits: Callable[[float], bool]
    """Asked about real numbers, never about NaN."""
    choices: tuple[str | None, ...] = ()
    """The values admitted besides numbers."""


_FINITE = Domain("a number that is finite in float32", lambda v: abs(v) <= _LARGEST)
_WIDTH = Domain("a finite number, 0 or more", lambda v: 0 <= v <= _LARGEST)
_DIVISOR = Domain(
    "a nonzero number from 2**-126 to 2**126 in size", lambda v: 2.0**-126 <= abs(v) <= 2.0**126
)
_BOUND = Domain("a number or an infinity", lambda _: True)
_OPTIONAL_BOUND = Domain("a number, an infinity or None", lambda _: True, (None,))
_GELU_FORM = Domain("'none' or 'tanh'", lambda _: False, ("none", "tanh"))


@dataclass(frozen=True)
class Entry:
    """An activation's parameters, the WGSL that computes it, and its names elsewhere."""

    name: str
    formula: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The public parameters in positional order."""
    onnx: str = ""
    torch: str = ""
    mps: str = ""
    timvx: str = ""
    domains: Mapping[str, Domain] = field(default_factory=dict)
    """For parameters that are not just any finite number."""
    ordered: tuple[str, str] | None = None
    """Two parameters, of which the first may not exceed the second."""
    lower: Callable[..., Kernel] | None = None
    """For a kernel that is not `name` with the parameters as its arguments."""
    output_suffices: Callable[..., bool] = lambda **_: False
    """Whether the slope can be recovered from the output."""

    def resolve(self, /, **params: Any) -> tuple[tuple[str, Any], ...]:
        """Every parameter in order, with defaults filled in, validated and normalised."""
        for key in params:
            if key not in self.defaults:
                raise ParameterError(f"{self.name}: no parameter {key!r}. {self._suggest(key)}")
        values = {
            key: self._admit(key, params.get(key, default))
            for key, default in self.defaults.items()
        }
        if self.ordered:
            low, high = self.ordered
            if values[low] > values[high]:
                raise ParameterError(
                    f"{self.name}: {low}={values[low]} is above {high}={values[high]}. Swap them."
                )
        return tuple(values.items())

    def kernel(self, /, **resolved: Any) -> Kernel:
        """The stem of the WGSL functions, and their arguments rounded to float32."""
        if self.lower:
            stem, arguments = self.lower(**resolved)
        else:
            stem, arguments = self.name, tuple(resolved[key] for key in self.defaults)
        with np.errstate(over="ignore"):
            return stem, tuple(float(np.float32(argument)) for argument in arguments)

    def grad_from(self, /, **resolved: Any) -> Literal["input", "output"]:
        """What the backward pass needs to have kept."""
        return "output" if self.output_suffices(**resolved) else "input"

    def _admit(self, key: str, value: Any) -> Any:
        domain = self.domains.get(key, _FINITE)
        if value is REQUIRED:
            raise ParameterError(f"{self.name}: {key} has no default. Pass {key}=<a number>.")
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, str | None) and value in domain.choices:
            return value
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            try:
                number = float(value)
            except OverflowError:
                number = -math.inf if value < 0 else math.inf
            if not math.isnan(number) and domain.admits(number):
                return number
        raise ParameterError(f"{self.name}: {key} must be {domain.description}, not {value!r}.")

    def _suggest(self, key: str) -> str:
        if not self.defaults:
            return "It takes none."
        if nearest := difflib.get_close_matches(key, self.defaults, n=1, cutoff=0.5):
            return f"Did you mean {nearest[0]!r}?"
        return f"It takes {', '.join(self.defaults)}."


def _always(**_: Any) -> bool:
    return True


def _lower_hardsigmoid(alpha: float, beta: float) -> Kernel:
    # The line is measured from its root, where alpha * x + beta would cancel.
    if abs(alpha) * 2.0**100 <= max(abs(beta), 1):
        return "hardsigmoid", (alpha, beta, 0.0, 0.0)
    return "hardsigmoid", (alpha, 0.0, -beta / alpha, (1 - beta) / alpha)


def _lower_clip(min: float | None, max: float | None) -> Kernel:
    return "clip", (-math.inf if min is None else min, math.inf if max is None else max)


def _is_invertible(a: float) -> bool:
    return _DIVISOR.admits(a)


_ENTRIES = (
    Entry(
        "relu",
        "max(x, 0)",
        onnx="Relu",
        torch="relu",
        mps="ReLU",
        timvx="Relu",
        output_suffices=_always,
    ),
    Entry(
        "relu1",
        "clamp(x, -1, 1)",
        onnx="Clip",
        torch="hardtanh",
        timvx="Relu1",
        output_suffices=_always,
    ),
    Entry(
        "relu6",
        "clamp(x, 0, 6)",
        onnx="Clip",
        torch="relu6",
        mps="ReLUN",
        timvx="Relu6",
        output_suffices=_always,
    ),
    Entry(
        "leaky_relu",
        "x if x > 0, else negative_slope * x",
        {"negative_slope": 0.01},
        onnx="LeakyRelu",
        torch="leaky_relu",
        mps="ReLU",
        timvx="LeakyRelu",
        output_suffices=lambda negative_slope: negative_slope >= 0,
    ),
    Entry(
        "elu",
        "x if x > 0, else alpha * (exp(x) - 1)",
        {"alpha": 1.0},
        onnx="Elu",
        torch="elu",
        mps="ELU",
        timvx="Elu",
    ),
    Entry(
        "sigmoid",
        "1 / (1 + exp(-x))",
        onnx="Sigmoid",
        torch="sigmoid",
        mps="Sigmoid",
        timvx="Sigmoid",
        output_suffices=_always,
    ),
    Entry(
        "hardsigmoid",
        "clamp(alpha * x + beta, 0, 1)",
        {"alpha": 1 / 6, "beta": 0.5},
        onnx="HardSigmoid",
        torch="hardsigmoid",
        mps="HardSigmoid",
        timvx="HardSigmoid",
        lower=_lower_hardsigmoid,
    ),
    Entry(
        "hardswish",
        "x * clamp((x + 3) / 6, 0, 1)",
        onnx="HardSwish",
        torch="hardswish",
        timvx="HardSwish",
    ),
    Entry(
        "softplus",
        "x if beta * x > threshold, else log(1 + exp(beta * x)) / beta",
        {"beta": 1.0, "threshold": 20.0},
        onnx="Softplus",
        torch="softplus",
        mps="SoftPlus",
        timvx="SoftRelu",
        domains={"beta": _DIVISOR, "threshold": _BOUND},
        lower=lambda beta, threshold: ("softplus", (beta, 1 / beta, threshold)),
    ),
    Entry("mish", "x * tanh(log(1 + exp(x)))", onnx="Mish", torch="mish", timvx="Mish"),
    Entry(
        "tanh",
        "tanh(x)",
        onnx="Tanh",
        torch="tanh",
        mps="TanH",
        timvx="Tanh",
        output_suffices=_always,
    ),
    Entry(
        "scaled_tanh",
        "a * tanh(b * x)",
        {"a": 1.0, "b": 1.0},
        mps="TanH",
        lower=lambda a, b: ("scaled_tanh", (a, b, 1 / a if _is_invertible(a) else 0.0)),
        output_suffices=lambda a, b: _is_invertible(a),
    ),
    Entry(
        "gelu",
        "x * Phi(x), with Phi the normal distribution function or its 'tanh' approximation",
        {"approximate": "none"},
        onnx="Gelu",
        torch="gelu",
        mps="GeLU",
        timvx="Gelu",
        domains={"approximate": _GELU_FORM},
        lower=lambda approximate: ("gelu_tanh" if approximate == "tanh" else "gelu", ()),
    ),
    Entry("silu", "x * sigmoid(x)", onnx="Swish", torch="silu", timvx="Swish"),
    Entry("swish", "x * sigmoid(alpha * x)", {"alpha": 1.0}, onnx="Swish", timvx="Swish"),
    Entry("selu", "1.0507 * elu(x, alpha=1.6733)", onnx="Selu", torch="selu", timvx="Selu"),
    Entry(
        "celu",
        "x if x > 0, else alpha * (exp(x / alpha) - 1)",
        {"alpha": 1.0},
        onnx="Celu",
        torch="celu",
        timvx="Celu",
        domains={"alpha": _DIVISOR},
        lower=lambda alpha: ("celu", (alpha, 1 / alpha)),
    ),
    Entry(
        "hardtanh",
        "clamp(x, min_val, max_val)",
        {"min_val": -1.0, "max_val": 1.0},
        onnx="Clip",
        torch="hardtanh",
        timvx="Clip",
        domains={"min_val": _BOUND, "max_val": _BOUND},
        ordered=("min_val", "max_val"),
    ),
    Entry(
        "clip",
        "minimum(maximum(x, min), max)",
        {"min": None, "max": None},
        onnx="Clip",
        torch="clamp",
        timvx="Clip",
        domains={"min": _OPTIONAL_BOUND, "max": _OPTIONAL_BOUND},
        lower=_lower_clip,
    ),
    Entry(
        "softsign",
        "x / (1 + abs(x))",
        onnx="Softsign",
        torch="softsign",
        mps="SoftSign",
        timvx="SoftSign",
    ),
    Entry("logsigmoid", "log(sigmoid(x))", torch="logsigmoid"),
    Entry("tanhshrink", "x - tanh(x)", torch="tanhshrink"),
    Entry(
        "hardshrink",
        "x if abs(x) > lambd, else 0",
        {"lambd": 0.5},
        onnx="Shrink",
        torch="hardshrink",
    ),
    Entry(
        "softshrink",
        "x - clamp(x, -lambd, lambd)",
        {"lambd": 0.5},
        onnx="Shrink",
        torch="softshrink",
        domains={"lambd": _WIDTH},
    ),
    Entry(
        "threshold",
        "x if x > threshold, else value",
        {"threshold": REQUIRED, "value": REQUIRED},
        onnx="ThresholdedRelu",
        torch="threshold",
        domains={"threshold": _BOUND, "value": _BOUND},
    ),
    Entry("abs", "abs(x)", onnx="Abs", torch="abs", mps="Absolute", timvx="Abs"),
    Entry(
        "exp",
        "exp(x)",
        onnx="Exp",
        torch="exp",
        mps="Exponential",
        timvx="Exp",
        output_suffices=_always,
    ),
    Entry("log", "log(x)", onnx="Log", torch="log", mps="Logarithm", timvx="Log"),
    Entry(
        "sqrt",
        "sqrt(x)",
        onnx="Sqrt",
        torch="sqrt",
        mps="Power",
        timvx="Sqrt",
        output_suffices=_always,
    ),
    Entry("erf", "erf(x)", onnx="Erf", torch="erf", timvx="Erf"),
    Entry(
        "sign", "-1, 0 or 1, as x is below, at or above 0", onnx="Sign", torch="sign", timvx="Sign"
    ),
)

CATALOGUE: dict[str, Entry] = {entry.name: entry for entry in _ENTRIES}

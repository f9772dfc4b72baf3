"""`Function`, a row of the table in `catalogue.py`, and the validation of its parameters."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Final, Literal

import numpy as np

from gpuact._core.errors import ParameterError

# How to call an activation's WGSL functions: the stem of their names ("elu" for `elu_value` and
# `elu_slope`), and the arguments that they take after x.
Kernel = tuple[str, tuple[float, ...]]


class _Required(Enum):
    REQUIRED = "required"


REQUIRED: Final = _Required.REQUIRED
"""Marks a parameter in `Function.defaults` that has no default."""

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take."""

    description: str
    admits: Callable[[float], bool]
    """Whether a number is allowed. It is never called with NaN."""
    choices: tuple[str | None, ...] = ()
    """The values other than numbers that are allowed."""


FINITE = Domain("a number that is finite in float32", lambda v: abs(v) <= _LARGEST)
WIDTH = Domain("a finite number, 0 or more", lambda v: 0 <= v <= _LARGEST)
DIVISOR = Domain(
    "a nonzero number from 2**-126 to 2**126 in magnitude",
    lambda v: 2.0**-126 <= abs(v) <= 2.0**126,
)
BOUND = Domain("a number or an infinity", lambda _: True)
OPTIONAL_BOUND = Domain("a number, an infinity or None", lambda _: True, (None,))
GELU_FORM = Domain("'none' or 'tanh'", lambda _: False, ("none", "tanh"))


@dataclass(frozen=True)
class Signature:
    """The parameters of a built-in or user-defined activation. `Function` documents the fields."""

    name: str
    defaults: Mapping[str, Any]
    domains: Mapping[str, Domain] = field(default_factory=dict)
    ordered: tuple[str, str] | None = None

    def resolve(self, /, **params: Any) -> tuple[tuple[str, Any], ...]:
        """Validates `params`, and returns (name, value) pairs in order, with defaults filled in."""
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

    def _admit(self, key: str, value: Any) -> Any:
        domain = self.domains.get(key, FINITE)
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


def in_float32(numbers: Iterable[float]) -> tuple[float, ...]:
    with np.errstate(over="ignore"):
        return tuple(float(np.float32(number)) for number in numbers)


class Types(Enum):
    """Which dtypes a function accepts and returns. Operands of mixed dtypes are promoted first."""

    FLOATS = auto()
    # Integers, but not bool.
    INTEGERS = auto()
    # Integers and bool.
    BITS = auto()
    # Floats and integers, but not bool.
    NUMBERS = auto()
    ANY = auto()
    # Accepts any dtype, and returns bool.
    COMPARISON = auto()
    # A bool condition, followed by operands of any dtype.
    CHOICE = auto()


@dataclass(frozen=True)
class Function:
    """One elementwise function.

    A row whose `derivatives` is None is an *activation*: a public function of one tensor. Its file
    in wgsl/activations defines `<name>_value` and `<name>_slope`. For any other row, wgsl/lib
    defines `<name>_float`. A function that accepts integers also has `<name>_int`.
    """

    name: str
    formula: str
    twin: Callable[..., Any]
    """The same function in NumPy, used to fold constants and compute shapes on the host."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The public parameters and their defaults, in positional order. `twin` takes them by name."""
    types: Types = Types.FLOATS
    derivatives: tuple[Callable[..., Any], ...] | None = None
    """One function per operand, which returns the gradient of that operand.

    Each is called as `derivative(f, result_gradient, result, *operands)`, where `f.<name>(...)`
    applies a function of the table. An empty tuple means that the function has no gradient.
    """
    onnx: str = ""
    """The ONNX operator that is exactly this function. The model loader uses this row for it."""
    onnx_attributes: Mapping[str, str] = field(default_factory=dict)
    """ONNX's name for each parameter, where it differs."""
    like_onnx: str = ""
    """The closest ONNX operator, if none matches exactly. It is shown in the manual."""
    # The names of the matching function in PyTorch, Metal Performance Shaders and TIM-VX, if any.
    torch: str = ""
    mps: str = ""
    timvx: str = ""
    domains: Mapping[str, Domain] = field(default_factory=dict)
    """The allowed values of each parameter. One that is not listed may be any finite number."""
    ordered: tuple[str, str] | None = None
    """The names of two parameters, where the first must not exceed the second."""
    lower: Callable[..., Kernel] | None = None
    """Maps the parameters to a `Kernel`. By default that is `name` and the parameters unchanged."""
    output_suffices: Callable[..., bool] = lambda **_: False
    """Given the parameters, whether the slope can be computed from the output alone."""

    @property
    def is_activation(self) -> bool:
        return self.derivatives is None

    def resolve(self, /, **params: Any) -> tuple[tuple[str, Any], ...]:
        return Signature(self.name, self.defaults, self.domains, self.ordered).resolve(**params)

    def kernel(self, /, **resolved: Any) -> Kernel:
        """Returns the stem of the WGSL function names, and their arguments rounded to float32."""
        if self.lower:
            stem, arguments = self.lower(**resolved)
        else:
            stem, arguments = self.name, tuple(resolved[key] for key in self.defaults)
        return stem, in_float32(arguments)

    def grad_from(self, /, **resolved: Any) -> Literal["input", "output"]:
        """Returns which tensor of the forward pass must be kept for the backward pass."""
        return "output" if self.output_suffices(**resolved) else "input"

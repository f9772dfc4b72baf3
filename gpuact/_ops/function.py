"""What a row of the table of elementwise functions holds, and how its parameters are checked."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Final, Literal

import numpy as np

from gpuact._core.errors import ParameterError

Kernel = tuple[str, tuple[float, ...]]


class _Required(Enum):
    REQUIRED = "required"


REQUIRED: Final = _Required.REQUIRED
"""Stands in `Function.defaults` for a parameter that has no default."""

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take."""

    description: str
    admits: Callable[[float], bool]
    """Asked about real numbers, never about NaN."""
    choices: tuple[str | None, ...] = ()
    """The values admitted besides numbers."""


FINITE = Domain("a number that is finite in float32", lambda v: abs(v) <= _LARGEST)
WIDTH = Domain("a finite number, 0 or more", lambda v: 0 <= v <= _LARGEST)
DIVISOR = Domain(
    "a nonzero number from 2**-126 to 2**126 in size", lambda v: 2.0**-126 <= abs(v) <= 2.0**126
)
BOUND = Domain("a number or an infinity", lambda _: True)
OPTIONAL_BOUND = Domain("a number, an infinity or None", lambda _: True, (None,))
GELU_FORM = Domain("'none' or 'tanh'", lambda _: False, ("none", "tanh"))


@dataclass(frozen=True)
class Signature:
    """The parameters of an activation, built in or a user's own. `Function` explains the fields."""

    name: str
    defaults: Mapping[str, Any]
    domains: Mapping[str, Domain] = field(default_factory=dict)
    ordered: tuple[str, str] | None = None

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
    """Which dtypes a function takes, and which it gives. Mixed operands are promoted first."""

    FLOATS = auto()
    # Not bool.
    INTEGERS = auto()
    # Integers and bool.
    BITS = auto()
    # Floats and integers, but not bool.
    NUMBERS = auto()
    ANY = auto()
    # Takes any dtype, and gives bool.
    COMPARISON = auto()
    # A bool, then operands of any dtype.
    CHOICE = auto()


@dataclass(frozen=True)
class Function:
    """One elementwise function. Its WGSL for integers, if it takes them, is `<name>_int`.

    A row without `derivatives` is an *activation*: a public function of one tensor, with a file in
    wgsl/activations that defines `<name>_value` and `<name>_slope`. For any other row, wgsl/lib
    defines `<name>_float`.
    """

    name: str
    formula: str
    twin: Callable[..., Any]
    """The same function in NumPy, with which constants and shapes are folded on the host."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The public parameters in positional order. The twin takes them by name."""
    types: Types = Types.FLOATS
    derivatives: tuple[Callable[..., Any], ...] | None = None
    """For each operand, its gradient, from (f, the result's gradient, the result, *operands).

    `f.<name>(...)` applies a function of the table. An empty tuple stands for no gradient.
    """
    onnx: str = ""
    """The ONNX operator that is exactly this function. The importer gets it from this row."""
    onnx_attributes: Mapping[str, str] = field(default_factory=dict)
    """ONNX's name for each parameter, where it differs."""
    like_onnx: str = ""
    """For the manual: the nearest ONNX operator, where none is exactly this function."""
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

    @property
    def is_activation(self) -> bool:
        return self.derivatives is None

    def resolve(self, /, **params: Any) -> tuple[tuple[str, Any], ...]:
        return Signature(self.name, self.defaults, self.domains, self.ordered).resolve(**params)

    def kernel(self, /, **resolved: Any) -> Kernel:
        """The stem of the WGSL functions, and their arguments rounded to float32."""
        if self.lower:
            stem, arguments = self.lower(**resolved)
        else:
            stem, arguments = self.name, tuple(resolved[key] for key in self.defaults)
        return stem, in_float32(arguments)

    def grad_from(self, /, **resolved: Any) -> Literal["input", "output"]:
        """What the backward pass needs to have kept."""
        return "output" if self.output_suffices(**resolved) else "input"

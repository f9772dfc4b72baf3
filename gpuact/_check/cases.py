"""Chooses the cases that `gpuact check` measures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuact._check.functions import FUNCTION_CASES, FunctionCase
from gpuact._check.references import REFERENCES
from gpuact._core.dtypes import Array
from gpuact._core.errors import ParameterError, did_you_mean
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.function import REQUIRED
from gpuact._ops.twins import in_float64


@dataclass(frozen=True)
class Case:
    """An activation with one choice of parameters, and its value and slope in float64."""

    name: str
    changed: tuple[tuple[str, Any], ...] = ()
    """The parameters that are not left at their defaults."""

    @classmethod
    def of(cls, name: str, /, **changed: Any) -> "Case":
        return cls(name, tuple(changed.items()))

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.changed)
        return f"{self.name}({arguments})" if arguments else self.name

    @property
    def params(self) -> dict[str, Any]:
        return dict(CATALOGUE[self.name].resolve(**dict(self.changed)))

    @property
    def scales_x(self) -> bool:
        """Whether a parameter multiplies x first, which adds a rounding error."""
        return bool(self.changed) and REFERENCES[self.name].variants_scale_x

    def value(self, x: Array) -> Array:
        return in_float64(CATALOGUE[self.name].twin, x, self.params)

    def slope(self, x: Array) -> Array:
        return in_float64(REFERENCES[self.name].slope, x, self.params)


def cases_for(names: Iterable[str] = ()) -> list[Case]:
    """Returns the cases for the named activations, or for all of them if `names` is empty.

    Each activation is checked with its default parameters, and with those listed in `REFERENCES`.
    """
    cases = []
    for name in dict.fromkeys(names) or CATALOGUE:
        if REQUIRED not in CATALOGUE[name].defaults.values():
            cases.append(Case(name))
        cases += [Case.of(name, **variant) for variant in REFERENCES[name].variants]
    return cases


def cases_to_check(names: Sequence[str] = ()) -> tuple[list[Case], list[FunctionCase]]:
    """Returns the cases of the activations and of the other functions. No `names` means all."""
    known = [*CATALOGUE, *FUNCTION_CASES]
    for name in names:
        if name not in known:
            raise ParameterError(
                f"`gpuact check` has no function called {name!r}.{did_you_mean(name, known)} Give "
                "no name to check them all."
            )
    chosen = dict.fromkeys(names or known)
    return (
        [case for name in chosen if name in CATALOGUE for case in cases_for([name])],
        [FUNCTION_CASES[name] for name in chosen if name in FUNCTION_CASES],
    )


def one_case_per_shader(cases: Iterable[Case]) -> list[Case]:
    """Keeps the first case for each WGSL function.

    That leaves each activation's defaults, and forms with their own code, such as GELU's tanh form.
    """
    first: dict[str, Case] = {}
    for case in cases:
        stem, _ = CATALOGUE[case.name].kernel(**case.params)
        first.setdefault(stem, case)
    return list(first.values())

"""What gets checked: an activation at one choice of parameters, with its truth."""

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
        return bool(self.changed) and REFERENCES[self.name].variants_scale_x

    def value(self, x: Array) -> Array:
        return in_float64(CATALOGUE[self.name].twin, x, self.params)

    def slope(self, x: Array) -> Array:
        return in_float64(REFERENCES[self.name].slope, x, self.params)


def cases_for(names: Iterable[str] = ()) -> list[Case]:
    """Each named activation, or every one, at its defaults and then at its variants."""
    cases = []
    for name in dict.fromkeys(names) or CATALOGUE:
        if REQUIRED not in CATALOGUE[name].defaults.values():
            cases.append(Case(name))
        cases += [Case.of(name, **variant) for variant in REFERENCES[name].variants]
    return cases


def cases_to_check(names: Sequence[str] = ()) -> tuple[list[Case], list[FunctionCase]]:
    """The cases of the named activations and of the other named functions, or of all."""
    known = [*CATALOGUE, *FUNCTION_CASES]
    for name in names:
        if name not in known:
            raise ParameterError(
                f"No function called {name!r} is checked.{did_you_mean(name, known)}"
                " Give no name to check them all."
            )
    chosen = dict.fromkeys(names or known)
    return (
        [case for name in chosen if name in CATALOGUE for case in cases_for([name])],
        [FUNCTION_CASES[name] for name in chosen if name in FUNCTION_CASES],
    )


def one_case_per_shader(cases: Iterable[Case]) -> list[Case]:
    """The first case of each WGSL function: the defaults, and forms such as GELU's tanh."""
    first: dict[str, Case] = {}
    for case in cases:
        stem, _ = CATALOGUE[case.name].kernel(**case.params)
        first.setdefault(stem, case)
    return list(first.values())

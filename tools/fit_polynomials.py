"""Derive the polynomial coefficients in wgsl/. Run: python tools/fit_polynomials.py

Each fit minimises the largest weighted error against mpmath by Lawson's reweighted least
squares. Coefficients are rounded to float32 one at a time, lowest first, and the rest are
fitted again, so that the later ones absorb the rounding of the earlier ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class Fit:
    """A polynomial of `degree` to fit to `target` on [low, high].

    `name` is the WGSL function that uses the polynomial. The error at each point is multiplied by
    `weight`, which turns it into the relative error of that function.
    """

    name: str
    target: Function
    weight: Function
    low: float
    high: float
    degree: int


def normal_tail_exponent(centred: Any) -> Any:
    a = (0.5 + centred) / (0.5 - centred)
    return mp.log(2 * (1 + a) * mp.ncdf(-a)) + a * a / 2


FITS = [
    Fit(
        "exp_parts",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        -0.3467,
        0.3467,
        4,
    ),
    Fit(
        "log_one_plus",
        lambda e: (mp.log1p(e) - e) / e**2,
        lambda e: e**2 / mp.log1p(e),
        0,
        1,
        8,
    ),
    Fit(
        "log_from_parts",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / abs(mp.log1p(f)),
        -0.2929,
        0.4143,
        8,
    ),
    Fit("normal_tail_parts", normal_tail_exponent, lambda _: 1, -0.5, 0.43, 14),
    Fit(
        "erf_value",
        lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s) - 1,
        lambda s: mp.sqrt(s) / mp.erf(mp.sqrt(s)),
        0,
        1,
        6,
    ),
    Fit(
        "tanhshrink_value",
        lambda s: (mp.sqrt(s) - mp.tanh(mp.sqrt(s))) / s**1.5,
        lambda s: s**1.5 / (mp.sqrt(s) - mp.tanh(mp.sqrt(s))),
        0,
        1,
        7,
    ),
    Fit(
        "arctangent_parts",
        lambda s: (mp.atan(mp.sqrt(s)) - mp.sqrt(s)) / s**1.5,
        lambda s: s**1.5 / mp.atan(mp.sqrt(s)),
        0,
        1,
        7,
    ),
    Fit(
        "arcsine_parts",
        lambda s: (mp.asin(mp.sqrt(s)) - mp.sqrt(s)) / s**1.5,
        lambda s: s**1.5 / mp.asin(mp.sqrt(s)),
        0,
        0.25,
        4,
    ),
    Fit(
        "tan_float",
        lambda s: (mp.tan(mp.sqrt(s)) - mp.sqrt(s)) / s**1.5,
        lambda s: s**1.5 / mp.tan(mp.sqrt(s)),
        0,
        0.617,
        6,
    ),
]


def minimax(basis: NDArray[np.float64], target: NDArray[np.float64]) -> NDArray[Any]:
    emphasis = np.ones(len(target))
    for _ in range(200):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return solution


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """The coefficients, lowest first, and the largest weighted error."""
    angles = np.pi * (np.arange(400) + 0.5) / 400
    nodes = fit.low + (fit.high - fit.low) * (1 - np.cos(angles)) / 2
    with mp.workdps(50):
        weight = np.array([float(fit.weight(mp.mpf(t))) for t in nodes])
        rest = np.array([float(fit.target(mp.mpf(t))) for t in nodes]) * weight
    basis = np.vander(nodes, fit.degree + 1, increasing=True) * weight[:, None]
    coefficients = []
    for power in range(fit.degree + 1):
        coefficients.append(np.float32(minimax(basis[:, power:], rest)[0]))
        rest -= float(coefficients[-1]) * basis[:, power]
    return coefficients, float(np.abs(rest).max())


def main() -> None:
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"{fit.name}: error {error * 2**24:.3f} * 2^-24, highest power first")
        print("   ", *(f"{c:.9g}" for c in reversed(coefficients)))


if __name__ == "__main__":
    main()

"""The bounds of the accuracy guarantee, and how a result's error is measured.

Errors in values are in ULP (units in the last place): the spacing of floats at the true value.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import Array

FLOAT32_ULP = 4.0
FLOAT16_ULP = 0.51
SLOPE_ERROR = 1e-6
FLOOR = 2.0**-120
"""Drivers flush subnormals to 0, so a float32 result below FLOOR may be off by up to FLOOR."""
ARGUMENT_ROUNDING = 2.0**-23
"""The relative error in `parameter * x`, from rounding the parameter and then the product."""

_EXPONENT_BITS = 0x7FF << 52


@dataclass(frozen=True)
class Worst:
    """The largest error seen, the input that gave it, and whether every input was in bounds."""

    error: float = 0.0
    at: float | tuple[float, ...] | None = None
    passed: bool = True

    def merged(self, other: "Worst") -> "Worst":
        larger = other if other.error > self.error else self
        return Worst(larger.error, larger.at, self.passed and other.passed)


@dataclass(frozen=True)
class Measure:
    """A measure of error. `unit` gives the unit at each true value; `bound` units are allowed."""

    unit: Callable[[Array], Array]
    bound: float
    overflow: float
    """The power of two just past the format's largest number."""
    floor: float = 0.0
    """Where the truth is smaller than this, a result that is off by at most this has no error."""

    def errors(self, got: Array, truth: Array, least: Array | None = None) -> Array:
        """Returns each result's error, in units.

        The error is infinite if the result is NaN and the truth is not, or the reverse. It is also
        infinite for a finite result whose truth is infinite. An infinite result is measured as if
        it were ±`overflow`. Where the truth is smaller in magnitude than `least`, the unit is taken
        at `least` instead.
        """
        with np.errstate(all="ignore"):
            wide = got.astype(np.float64)
            distance = np.abs(wide - truth)
            odd = np.flatnonzero(~np.isfinite(distance))
            distance[odd] = self._distance_past_finite(wide[odd], truth[odd])
            size = np.fmin(np.abs(truth), self.overflow - 1e-9 * self.overflow)
            distance[(size < self.floor) & (distance <= self.floor)] = 0
            errors: Array = distance / self.unit(size if least is None else np.fmax(size, least))
        return errors

    def worst(
        self, x: Array, got: Array, truth_of: Callable[[Array], Array], scales_x: bool = False
    ) -> Worst:
        """Returns the worst error among `got`, the results for the inputs `x`."""
        truth = truth_of(x)
        errors = self.errors(got, truth)
        over = np.flatnonzero(errors > self.bound)
        passed = over.size == 0
        if scales_x and not passed:
            allowed = self.bound + self._argument_allowance(x[over], truth[over], truth_of)
            passed = bool(np.all(errors[over] <= allowed) and np.isfinite(errors[over]).all())
        index = errors.argmax()
        return Worst(float(errors[index]), float(x[index]) if errors[index] else None, passed)

    def _distance_past_finite(self, got: Array, truth: Array) -> Array:
        # Infinity is the correct result for any true value at or beyond the overflow threshold.
        shortfall = np.maximum(self.overflow - np.sign(got) * truth, 0)
        distance = np.where(np.isinf(got) & ~np.isnan(truth), shortfall, np.inf)
        return np.where(np.isnan(got) & np.isnan(truth), 0, distance)

    def _argument_allowance(
        self, x: Array, truth: Array, truth_of: Callable[[Array], Array]
    ) -> Array:
        """Returns the extra error, in units, that rounding `parameter * x` can cause."""
        with np.errstate(all="ignore"):
            wide = x.astype(np.float64)
            moved = [truth_of(wide * (1 + side * ARGUMENT_ROUNDING)) for side in (-1, 1)]
            change = np.abs(np.array(moved) - truth).max(axis=0) + ARGUMENT_ROUNDING * np.abs(truth)
            allowance: Array = change / self.unit(np.abs(truth))
        return allowance


def _power_of_two_below(size: Array) -> Array:
    return (size.view(np.uint64) & np.uint64(_EXPONENT_BITS)).view(np.float64)


FLOAT32 = Measure(
    lambda size: _power_of_two_below(np.maximum(size, FLOOR)) * 2.0**-23,
    FLOAT32_ULP,
    overflow=2.0**128,
    floor=FLOOR,
)
FLOAT16 = Measure(
    lambda size: _power_of_two_below(np.maximum(size, 2.0**-14)) * 2.0**-10,
    FLOAT16_ULP,
    overflow=2.0**16,
)
SLOPE = Measure(lambda size: np.maximum(size, 1.0), SLOPE_ERROR, overflow=2.0**128)
# For functions that must be exact. Any error fails, so the unit serves only to report its size.
EXACT = Measure(
    lambda size: _power_of_two_below(np.maximum(size, 2.0**-126)) * 2.0**-23, 0, overflow=2.0**128
)

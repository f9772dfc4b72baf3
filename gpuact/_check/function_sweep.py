"""Checks one elementwise function that is not an activation, on a sample of inputs.

The function runs on the default device, through the public API.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import gpuact as ga
from gpuact._check.functions import FunctionCase
from gpuact._check.guarantee import EXACT, FLOAT16, FLOAT32, SLOPE, Measure, Worst
from gpuact._check.inputs import EVERY_FLOAT16, SPECIAL_VALUES, unary_samples
from gpuact._check.pairs import float32_pairs
from gpuact._check.sweep import Result
from gpuact._core.dtypes import Array

# One number from each category for which the array API standard defines a special case.
_SIZES = np.array([0, 0.5, 1, 2, 3, 3e38], np.float32)
_SPECIAL = np.concatenate([SPECIAL_VALUES, _SIZES, -_SIZES])


def sweep_function(case: FunctionCase, count: int, function: Any = None) -> Result:
    """Compares `function` with the case's float64 reference, on about `count` inputs.

    `function` defaults to the public gpuact function that the case names.
    """
    function = function or getattr(ga, case.name)
    special = [x.ravel() for x in np.meshgrid(*[_SPECIAL] * case.arity)]
    operands = [np.concatenate(parts) for parts in zip(special, _samples(case, count))]
    halves = [EVERY_FLOAT16, np.random.default_rng(0).permutation(EVERY_FLOAT16)][: case.arity]

    on_device = [ga.tensor(x) for x in operands]
    plain = function(*on_device).numpy()
    fused, *slopes = (x.numpy() for x in ga.compile(partial(_with_slopes, function))(*on_device))
    rounded = function(*map(ga.tensor, halves)).numpy()
    faults = [
        *_special_faults(case, "plain", special, plain),
        *_special_faults(case, "fused", special, fused),
    ]
    singles = EXACT if case.is_exact else FLOAT32
    return Result(
        case,
        operands[0].size,
        _worst_value(case, singles, operands, plain).merged(
            _worst_value(case, singles, operands, fused)
        ),
        _worst_value(case, EXACT if case.is_exact else FLOAT16, halves, rounded),
        _worst_slope(case, operands, slopes),
        tuple(dict.fromkeys(faults)),
    )


def _samples(case: FunctionCase, count: int) -> Sequence[Array]:
    if case.arity == 1:
        return [unary_samples(count)]
    a, b = float32_pairs(count, case.hard_pairs)
    kept = ~(_is_subnormal(a) | _is_subnormal(b)) if case.flushes else slice(None)
    return a[kept], b[kept]


def _is_subnormal(x: Array) -> Any:
    with np.errstate(invalid="ignore"):
        return (np.abs(x) < 2.0**-126) & (x != 0)


def _with_slopes(function: Callable[..., Any], *operands: Any) -> list[Any]:
    result, pullback = ga.vjp(function, *operands)
    return [result, *pullback(ga.tensor(1.0).expand(result.shape))]


def _worst(measure: Measure, operands: Sequence[Array], errors: Array) -> Worst:
    index = errors.argmax()
    at = tuple(float(x[index]) for x in operands)
    if not errors[index]:
        return Worst()
    return Worst(
        float(errors[index]), at if len(at) > 1 else at[0], bool(errors[index] <= measure.bound)
    )


def _worst_value(
    case: FunctionCase, measure: Measure, operands: Sequence[Array], got: Array
) -> Worst:
    least = None
    if case.cancelling_term:
        with np.errstate(all="ignore"):
            least = case.cancelling_term(*(x.astype(np.float64) for x in operands))
    return _worst(measure, operands, measure.errors(got, case.value(*operands), least))


def _worst_slope(case: FunctionCase, operands: Sequence[Array], slopes: Sequence[Array]) -> Worst:
    """Returns the worst error in the slopes, over the inputs where the function's value is finite.

    For a function of two operands, it checks only operands with magnitudes from 2^-8 to 2^7.
    """
    with np.errstate(all="ignore"):
        sizes = np.abs(operands)
        low, high = (2.0**-149, np.inf) if case.arity == 1 else (2.0**-8, 2.0**7)
        inside = ((sizes >= low) & (sizes < high)).all(axis=0)
        inside &= np.abs(case.value(*operands)) < 2.0**128
        kept = [x[inside].astype(np.float64) for x in operands]
        errors = [
            SLOPE.errors(got[inside], np.asarray(slope(*kept), np.float64))
            for got, slope in zip(slopes, case.slopes)
        ]
    return _worst(SLOPE, kept, np.max(errors, axis=0))


def _special_faults(
    case: FunctionCase, kind: str, special: Sequence[Array], results: Array
) -> list[str]:
    """Describes each wrong result among those that should be NaN, an infinity or a signed zero."""
    truth = case.value(*special)
    got = results[: truth.size]
    with np.errstate(invalid="ignore"):
        is_right = np.where(np.isnan(truth), np.isnan(got), got == truth)
    if case.signs_zero:
        is_right &= np.isnan(truth) | (np.signbit(got) == np.signbit(truth))
    return [
        f"{kind}: {', '.join(str(x[at]) for x in special)} gives {got[at]}, not {truth[at]}"
        for at in np.flatnonzero(~is_right & ((truth == 0) | ~np.isfinite(truth)))
    ]

"""Checks one activation on a sample of inputs, on the default device, through the public API."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import gpuact as ga
from gpuact._check.cases import Case
from gpuact._check.functions import FunctionCase
from gpuact._check.guarantee import FLOAT16, FLOAT32, SLOPE, Worst
from gpuact._check.inputs import EVERY_FLOAT16, SPECIAL_VALUES
from gpuact._core.dtypes import Array


@dataclass(frozen=True)
class Result:
    """One case's worst errors in float32, float16 and slope, and its wrong special values."""

    case: Case | FunctionCase
    inputs: int
    """The number of float32 inputs that were checked."""
    float32: Worst
    float16: Worst
    slope: Worst
    special_faults: tuple[str, ...]

    @property
    def passed(self) -> bool:
        in_bounds = self.float32.passed and self.float16.passed and self.slope.passed
        return in_bounds and not self.special_faults


def sweep(case: Case, x: Array, act: Any = None) -> Result:
    """Compares `act` with the case's float64 reference, on the inputs `x`.

    `act` defaults to the `ga.activation` that the case describes.
    """
    if act is None:
        act = ga.activation(case.name, **case.params)
    on_device = ga.tensor(x)
    y = act(on_device)
    halves = act(ga.tensor(EVERY_FLOAT16)).numpy()

    ones = ga.tensor(np.ones_like(x))
    slopes = [act.backward(ones, input=on_device)]
    if act.grad_from == "output":
        slopes.append(act.backward(ones, output=y))
    slope = Worst()
    for got in slopes:
        slope = slope.merged(SLOPE.worst(x, got.numpy(), case.slope, case.scales_x))

    return Result(
        case,
        x.size,
        FLOAT32.worst(x, y.numpy(), case.value, case.scales_x),
        FLOAT16.worst(EVERY_FLOAT16, halves, case.value, case.scales_x),
        slope,
        special_faults(case, act),
    )


def special_faults(case: Case, act: Any) -> tuple[str, ...]:
    """Describes each wrong result for NaN and the infinities, in plain, in-place and fused kernels.

    NaN must give NaN, and an infinity must give the function's limit there.
    """
    overwritten = ga.tensor(SPECIAL_VALUES)
    act(overwritten, out=overwritten)
    with np.errstate(all="ignore"):
        outputs = {
            "plain": act(ga.tensor(SPECIAL_VALUES)).numpy(),
            "in place": overwritten.numpy(),
            # The negations cancel. They only give the activation other ops to fuse with.
            "fused": -ga.compile(lambda x: -act(-x))(ga.tensor(-SPECIAL_VALUES)).numpy(),
        }
        limits = case.value(SPECIAL_VALUES).astype(np.float32)
        faults = [
            f"{kind}: {x} gives {got}, not {limit}"
            for kind, output in outputs.items()
            for x, got, limit in zip(SPECIAL_VALUES, output, limits)
            if not np.array_equal(got, limit, equal_nan=True)
        ]
    return tuple(dict.fromkeys(faults))

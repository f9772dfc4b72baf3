"""A denser `gpuact check --json`, for tanh GELU and the functions that are not activations.

A function of one operand is tested on every 255th float32, and then on the neighbours of the inputs
with the largest errors. A function of two operands is tested on 2^22 pairs.

Run: python -m tools.dense_sweep > docs/measurements/NAME.json
"""

from dataclasses import replace
from typing import Any

import numpy as np

import gpuact as ga
from gpuact._check import report
from gpuact._check.cases import Case
from gpuact._check.function_sweep import sweep_function
from gpuact._check.functions import FUNCTION_CASES, FunctionCase
from gpuact._check.guarantee import EXACT, FLOAT32, Worst
from gpuact._check.inputs import float32_samples
from gpuact._check.sweep import Result, sweep

# The stride is odd, so that the low bits of the inputs take every value.
STRIDE = 255
PIECES = 64
NEIGHBOURS = np.arange(-(1 << 14), 1 << 14)
PAIRS = 1 << 22


def widened(result: Result, function: Any) -> Result:
    """Returns `result` extended with a sweep of every STRIDE-th float32.

    The sweep goes in pieces. After each piece, it also tests the neighbours of that piece's worst
    input.
    """
    case = result.case
    measure = EXACT if isinstance(case, FunctionCase) and case.is_exact else FLOAT32

    def worst_of(bits: Any) -> Worst:
        x = bits.astype(np.uint32).view(np.float32)
        with np.errstate(all="ignore"):
            return measure.worst(x, function(x).numpy(), case.value)

    worst, inputs = result.float32, result.inputs
    for piece in np.array_split(np.arange(0, 1 << 32, STRIDE), PIECES):
        found = worst_of(piece)
        worst, inputs = worst.merged(found), inputs + piece.size
        if found.at is not None:
            around = worst_of(np.array(found.at, np.float32).view(np.uint32) + NEIGHBOURS)
            worst, inputs = worst.merged(around), inputs + NEIGHBOURS.size
    return replace(result, inputs=inputs, float32=worst)


def main() -> None:
    gelu = sweep(Case.of("gelu", approximate="tanh"), float32_samples(1 << 16))
    results = [widened(gelu, ga.activation("gelu", approximate="tanh"))]
    for name, case in FUNCTION_CASES.items():
        if case.arity == 1:
            results.append(widened(sweep_function(case, 1 << 16), getattr(ga, name)))
        else:
            results.append(sweep_function(case, PAIRS))
    print(report.as_json(ga.default_device(), results))


if __name__ == "__main__":
    main()

"""Formats the results of `gpuact check`, as a table for people and as JSON for programs."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpuact._check.functions import FunctionCase
from gpuact._check.guarantee import FLOAT16_ULP, FLOAT32_ULP, SLOPE_ERROR, Worst
from gpuact._check.sweep import Result

_ROW = "{:<36} {:>8} {:>32} {:>9} {:>9}  {:<8} {}"

HEADER = _ROW.format("function", "f32 ULP", "at", "f16 ULP", "slope", "special", "verdict")


def describe(device: Any) -> str:
    software = ", software adapter" if device.is_software else ""
    return f"{device.name} ({device.backend}{software})"


def _operands(worst: Worst) -> tuple[float, ...]:
    if worst.at is None:
        return ()
    return worst.at if isinstance(worst.at, tuple) else (worst.at,)


def _where(worst: Worst) -> str:
    return ", ".join(f"{x:.9g}" for x in _operands(worst))


def _cancels(result: Result) -> bool:
    return isinstance(result.case, FunctionCase) and result.case.cancelling_term is not None


def _takes_pairs(result: Result) -> bool:
    return isinstance(result.case, FunctionCase) and result.case.arity == 2


def row(result: Result) -> str:
    """Returns a result's row of the table, followed by a line for each failure."""
    line = _ROW.format(
        str(result.case) + (" *" if result.case.scales_x else " +" if _cancels(result) else ""),
        f"{result.float32.error:.3g}",
        _where(result.float32),
        f"{result.float16.error:.3g}",
        f"{result.slope.error:.1e}",
        "wrong" if result.special_faults else "right",
        "ok" if result.passed else "FAILED",
    )
    faults = [
        f"{part}: off by {worst.error:.3g} at x = {_where(worst)}"
        for part, worst in _parts(result).items()
        if not worst.passed
    ]
    return "\n    ".join([line, *faults, *result.special_faults])


def summary(results: Sequence[Result]) -> str:
    lines = [
        f"Bounds: float32 {FLOAT32_ULP:g} ULP, float16 {FLOAT16_ULP:g} ULP, slope {SLOPE_ERROR:g}."
    ]
    counts = Counter((result.inputs, _takes_pairs(result)) for result in results)
    for (count, takes_pairs), cases in counts.items():
        inputs = (
            "pairs and 65,536 float16 pairs" if takes_pairs else "inputs and every float16 input"
        )
        lines.append(f"{count:,} float32 {inputs} in {cases} of the cases.")
    if any(result.case.scales_x for result in results):
        lines.append(
            "* A parameter multiplies x first. The error shown includes the rounding of that "
            "product, and the bound is widened to allow for it."
        )
    if any(map(_cancels, results)):
        lines.append(
            "+ Where two terms cancel, the error is measured in ULP of a term, not of their sum."
        )
    if failed := [str(result.case) for result in results if not result.passed]:
        lines.append(f"The guarantee FAILS on this adapter for: {', '.join(failed)}.")
    else:
        lines.append("The guarantee holds in every case.")
    return "\n".join(lines)


def as_json(device: Any, results: Sequence[Result]) -> str:
    """Returns strict JSON with one result on each line, so that two runs are easy to diff."""
    adapter = {"name": device.name, "backend": device.backend, "software": device.is_software}
    passed = all(result.passed for result in results)
    rows = ",\n".join(f"    {json.dumps(record(result), allow_nan=False)}" for result in results)
    return (
        f'{{\n  "adapter": {json.dumps(adapter)},\n  "passed": {json.dumps(passed)},\n'
        f'  "results": [\n{rows}\n  ]\n}}'
    )


def _parts(result: Result) -> dict[str, Worst]:
    return {"float32": result.float32, "float16": result.float16, "slope": result.slope}


def record(result: Result) -> dict[str, Any]:
    parts = {
        part: {"error": _number(worst.error, 5), "at": _place(worst), "passed": worst.passed}
        for part, worst in _parts(result).items()
    }
    return {
        "case": str(result.case),
        "passed": result.passed,
        "inputs": result.inputs,
        **parts,
        "special_faults": result.special_faults,
    }


def _place(worst: Worst) -> Any:
    """Returns the input with the worst error: a number, a list of two, or None for no error."""
    numbers = [_number(x, 9) for x in _operands(worst)]
    return numbers[0] if len(numbers) == 1 else numbers or None


def _number(value: float, digits: int) -> float | str:
    """Rounds `value` for JSON. JSON has no infinity or NaN, so those become strings."""
    return float(f"{value:.{digits}g}") if math.isfinite(value) else str(value)

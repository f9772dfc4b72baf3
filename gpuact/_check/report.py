"""The results of a check, as a table for people and as JSON for programs."""

import json
import math
from collections.abc import Sequence
from typing import Any

from gpuact._check.guarantee import FLOAT16_ULP, FLOAT32_ULP, SLOPE_ERROR, Worst
from gpuact._check.sweep import Result

_ROW = "{:<38} {:>9} {:>15} {:>9} {:>9}  {:<8} {}"

HEADER = _ROW.format("activation", "f32 ULP", "at x", "f16 ULP", "slope", "special", "verdict")


def describe(device: Any) -> str:
    software = ", software adapter" if device.is_software else ""
    return f"{device.name} ({device.backend}{software})"


def row(result: Result) -> str:
    """One line under `HEADER`, then a line for each way in which the guarantee fails."""
    line = _ROW.format(
        str(result.case) + (" *" if result.case.scales_x else ""),
        f"{result.float32.error:.3g}",
        "" if result.float32.at is None else f"{result.float32.at:.9g}",
        f"{result.float16.error:.3g}",
        f"{result.slope.error:.1e}",
        "wrong" if result.special_faults else "right",
        "ok" if result.passed else "FAILED",
    )
    faults = [
        f"{part}: off by {worst.error:.3g} at x = {worst.at:.9g}"
        for part, worst in _parts(result).items()
        if not worst.passed
    ]
    return "\n    ".join([line, *faults, *result.special_faults])


def summary(results: Sequence[Result]) -> str:
    lines = [
        f"Bounds: float32 {FLOAT32_ULP:g} ULP, float16 {FLOAT16_ULP:g} ULP, slope {SLOPE_ERROR:g}."
    ]
    for count in dict.fromkeys(result.inputs for result in results):
        cases = sum(result.inputs == count for result in results)
        lines.append(f"{count:,} float32 inputs and every float16 input in {cases} of the cases.")
    if any(result.case.scales_x for result in results):
        lines.append("* Scales x first. The rounding of that product is allowed for, and shown.")
    if failed := [str(result.case) for result in results if not result.passed]:
        lines.append(f"The guarantee FAILS on this adapter for: {', '.join(failed)}.")
    else:
        lines.append("The guarantee holds in every case.")
    return "\n".join(lines)


def as_json(device: Any, results: Sequence[Result]) -> str:
    """Strict JSON with one result a line, so that two runs diff well."""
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
        part: {"error": _number(worst.error, 5), "at": _number(worst.at, 9), "passed": worst.passed}
        for part, worst in _parts(result).items()
    }
    return {
        "case": str(result.case),
        "passed": result.passed,
        "inputs": result.inputs,
        **parts,
        "special_faults": result.special_faults,
    }


def _number(value: float | None, digits: int) -> float | str | None:
    """JSON has no infinity or NaN, so those go as strings."""
    if value is None:
        return None
    return float(f"{value:.{digits}g}") if math.isfinite(value) else str(value)

"""Write docs/activations.md and its curves. Run: python -m tools.activation_docs

The formulas and names come from the catalogue, the curves from the float64 references, and the
errors from the `gpuact check --json` reports in docs/measurements/.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from gpuact._check.cases import Case, cases_for
from gpuact._check.functions import FUNCTION_CASES, FunctionCase
from gpuact._core.dtypes import Array
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.function import REQUIRED, Function

DOCS = Path(__file__).resolve().parents[1] / "docs"
TEMPLATE = Path(__file__).with_name("activations.template.md")

WIDTH, HEIGHT, MARGIN = 140, 72, 4
REACH = 7


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = [[cell.replace("|", r"\|") for cell in cells] for cells in lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def signature(entry: Function) -> str:
    params = [
        key if default is REQUIRED else f"{key}={default!r}".replace(repr(1 / 6), "1/6")
        for key, default in entry.defaults.items()
    ]
    return f"{entry.name}({', '.join(params)})" if params else entry.name


def catalogue_table() -> str:
    rows = []
    for entry in CATALOGUE.values():
        source = entry.grad_from(**cases_for([entry.name])[0].params)
        picture = f"![{entry.name}](curves/{entry.name}.svg)"
        rows.append(
            [
                f"`{signature(entry)}`",
                entry.formula.replace("**", "^").replace("*", "·"),
                picture,
                source,
            ]
        )
    return table(["Activation", "Value", "Curve", "Gradient from"], rows)


def names_table() -> str:
    rows = [
        [f"`{e.name}`", e.onnx or e.like_onnx, e.torch, e.mps, e.timvx] for e in CATALOGUE.values()
    ]
    return table(["gpuact", "ONNX", "PyTorch", "MPS", "TIM-VX"], rows)


def error_row(case: Case | FunctionCase, results: list[dict[str, Any]]) -> list[str]:
    def largest(part: str, among: list[dict[str, Any]], form: str) -> str:
        return format(max(result[part]["error"] for result in among), form) if among else ""

    exhaustive = [result for result in results if result["inputs"] == 2**32]
    sampled = [result for result in results if result["inputs"] < 2**32]
    worst = max(exhaustive, key=lambda result: result["float32"]["error"], default=None)
    at = worst["float32"]["at"] if worst else None
    return [
        f"`{case}`" + (" †" if case.scales_x else ""),
        largest("float32", exhaustive, ".2f"),
        "" if at is None else f"{at:.9g}",
        largest("float32", sampled, ".2f"),
        largest("float16", results, ".3f"),
        largest("slope", results, ".1e"),
    ]


def errors_table(cases: Iterable[Case | FunctionCase], reports: dict[str, Any]) -> str:
    results = [result for report in reports.values() for result in report["results"]]
    rows = [
        error_row(case, [result for result in results if result["case"] == str(case)])
        for case in cases
    ]
    header = ["Case", "float32, all 2³²", "at x", "float32, sampled", "float16", "Slope"]
    return table(header, rows)


def reports_table(reports: dict[str, Any]) -> str:
    rows = [
        [
            f"[{name}](measurements/{name})",
            "{name}, {backend}".format(**report["adapter"]),
            "software adapter" if report["adapter"]["software"] else "GPU",
            f"{max(result['inputs'] for result in report['results']):,}",
            "holds" if report["passed"] else "**fails**",
        ]
        for name, report in reports.items()
    ]
    return table(["Report", "Adapter", "Kind", "float32 inputs, at most", "Guarantee"], rows)


def curve(case: Case) -> str:
    """Returns an SVG of the value and the slope for x in [-REACH, REACH], scaled to fit."""
    x = np.linspace(-REACH, REACH, WIDTH + 1)
    value, slope = case.value(x), case.slope(x)
    shown = np.concatenate([value, slope, [0]])
    shown = shown[np.abs(shown) <= REACH]
    low, high = shown.min(), shown.max()

    def height(y: Any) -> Any:
        # The 1e-6 breaks rounding ties, so that the picture is the same with any libm.
        return np.round(MARGIN + (HEIGHT - 2 * MARGIN) * (high - y) / (high - low) + 1e-6, 1)

    def path(y: Array) -> str:
        columns = np.flatnonzero(np.isfinite(y))
        rows = height(np.clip(y[columns], low - REACH, high + REACH))
        bends = np.concatenate([[True], np.abs(np.diff(rows, 2)) > 0.01, [True]])
        return "M" + " ".join(f"{c} {r + 0.0:g}" for c, r in zip(columns[bends], rows[bends]))

    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" fill="none">\n'
        f'<path stroke="#8886" d="M0 {height(0):g}H{WIDTH}M{WIDTH // 2} 0V{HEIGHT}"/>\n'
        f'<path stroke="#e8833a" stroke-dasharray="3 2" d="{path(slope)}"/>\n'
        f'<path stroke="#2f81f7" stroke-width="2" d="{path(value)}"/>\n'
        "</svg>\n"
    )


def pages() -> dict[Path, str]:
    """Returns the path of each generated file, with the text that it should hold."""
    reports = {
        path.name: json.loads(path.read_text(encoding="utf-8"))
        for path in sorted(DOCS.glob("measurements/*.json"))
    }
    page = Template(TEMPLATE.read_text(encoding="utf-8")).substitute(
        catalogue=catalogue_table(),
        errors=errors_table(cases_for(), reports),
        function_errors=errors_table(FUNCTION_CASES.values(), reports),
        reports=reports_table(reports),
        names=names_table(),
    )
    curves = {DOCS / "curves" / f"{name}.svg": curve(cases_for([name])[0]) for name in CATALOGUE}
    return {DOCS / "activations.md": page, **curves}


def main() -> None:
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()

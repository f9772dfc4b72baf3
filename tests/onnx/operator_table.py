"""Writes the table of operators in docs/operators.md: `python -m tests.onnx.operator_table`."""

import re
from pathlib import Path

import onnx

from gpuact._onnx.operators import BY_FUNCTION_BODY, OPERATORS
from gpuact._onnx.schemas import is_declared

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
GROUPS = {
    "Elementwise, and softmax": "activations arithmetic casts",
    "Products": "products",
    "Quantised": "quantize quantized integer_layers qlinear",
    "Attention": "attention rotary linear_attention",
    "Fused by ONNX Runtime's optimiser": "encoders fused",
    "Windows, over one axis or more": "windows",
    "Normalization": "norms",
    "Recurrent": "recurrent",
    "Signals": "signal",
    "Resampling": "resize",
    "Detection": "detection",
    "Reductions": "reductions",
    "Rearranging": "views",
    "Indexing and padding": "gathers scatters selection",
    "Shapes and constants": "generators",
    "Random": "random",
    "Control": "loops",
    "Sequences and optionals": "sequences",
}
GROUP_OF = {module: group for group, modules in GROUPS.items() for module in modules.split()}


def table():
    rows = {group: [] for group in GROUPS}
    rows[GROUP_OF["generators"]].append("Constant")
    rows[GROUP_OF["loops"]].append("If")
    for name, function in OPERATORS.items():
        # The rest are gpuact's internal operators, which a model cannot use.
        if onnx.defs.has(name) or is_declared(name):
            shown = name.removeprefix("com.microsoft.") + "†" * (is_declared(name))
            rows[GROUP_OF[function.__module__.rpartition(".")[2]]].append(shown)
    rows["By ONNX's own function"] = BY_FUNCTION_BODY - OPERATORS.keys()
    lines = [f"| {group} | {', '.join(sorted(ops))} |" for group, ops in rows.items()]
    return "\n".join(["| Group | Operators |", "|---|---|", *lines, ""])


def updated_page():
    return re.sub(r"\| Group \| Operators \|\n(\|.*\n)*", table(), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")

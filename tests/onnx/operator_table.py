"""Writes the table of operators in docs/onnx.md: `python -m tests.onnx.operator_table`."""

import re
from pathlib import Path

import onnx

from gpuact._onnx.operators import BY_FUNCTION_BODY, OPERATORS
from gpuact._onnx.schemas import is_declared

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
GROUPS = {
    "activations": "Elementwise, and softmax",
    "arithmetic": "Elementwise, and softmax",
    "products": "Products",
    "quantized": "Quantised weights",
    "attention": "Attention",
    "rotary": "Attention",
    "windows": "Windows, over one axis or more",
    "norms": "Normalization",
    "resize": "Resizing",
    "reductions": "Reductions",
    "views": "Rearranging",
    "gathers": "Indexing and padding",
    "generators": "Shapes and constants",
}


def table():
    rows = {group: [] for group in GROUPS.values()}
    rows[GROUPS["generators"]].append("Constant")
    for name, function in OPERATORS.items():
        # The others are steps of our own, which no model can name.
        if onnx.defs.has(name) or is_declared(name):
            shown = name.removeprefix("com.microsoft.") + "†" * (is_declared(name))
            rows[GROUPS[function.__module__.rpartition(".")[2]]].append(shown)
    rows |= {"Control": ["If"], "By ONNX's own function": BY_FUNCTION_BODY - OPERATORS.keys()}
    lines = [f"| {group} | {', '.join(sorted(ops))} |" for group, ops in rows.items()]
    return "\n".join(["| Group | Operators |", "|---|---|", *lines, ""])


def updated_page():
    return re.sub(r"\| Group \| Operators \|\n(\|.*\n)*", table(), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")

"""Write the type stub for `ga.relu` and the other activations.

These functions are created from the catalogue at import time, so editors and type checkers cannot
see them without a stub.

Run: python -m tools.activation_stub
"""

import json
from pathlib import Path

from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.function import REQUIRED, Function

STUB = Path(__file__).resolve().parents[1] / "gpuact" / "_api" / "activation_functions.pyi"

HEADING = """\
# Written by tools/activation_stub.py from the catalogue. Run `make docs` instead of editing it.
from typing import Literal

from gpuact._api.clip import clip
from gpuact._api.tensor import Tensor, TensorLike
"""


def parameter(entry: Function, key: str) -> str:
    default, domain = entry.defaults[key], entry.domains.get(key)
    if isinstance(default, str):
        return f"{key}: Literal{json.dumps(domain.choices)} = {json.dumps(default)}"
    return f"{key}: float" if default is REQUIRED else f"{key}: float = {default!r}"


def function(entry: Function) -> str:
    own = "".join(f"{parameter(entry, key)}, " for key in entry.defaults)
    parameters = f"x: TensorLike, {own}*, out: Tensor | None = None"
    return f'def {entry.name}({parameters}) -> Tensor:\n    """Returns {entry.formula}."""\n'


def stub() -> str:
    names = "".join(f'    "{name}",\n' for name in sorted(CATALOGUE))
    made = [function(entry) for entry in CATALOGUE.values() if entry.name != "clip"]
    return "\n".join([HEADING, f"__all__ = [\n{names}]\n", *made])


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8", newline="\n")

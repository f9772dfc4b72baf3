"""Exports an activation as self-contained WGSL, for users to paste into their own shaders."""

import re
import struct
from typing import Any, cast

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ParameterError
from gpuact._core.linker import link, with_prefix
from gpuact._core.numbers import number_bits
from gpuact._ops.pointwise import Call

_ENTRY = "exported_entry"


def check_identifier(label: str, name: Any) -> None:
    if not isinstance(name, str) or name == "x" or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ParameterError(
            f"{label} {name!r} cannot be a WGSL name. Use a letter, then letters, digits and "
            "underscores, but not x, which is the function's argument."
        )


def export(op: Call, name: str) -> str:
    """Return WGSL that defines `fn <name>(x: f32) -> f32`, with helpers named `<name>__…`."""
    check_identifier("wgsl: the name", name)
    arguments = "".join(
        f", {_literal(argument)}" for argument in cast(tuple[float, ...], op.arguments)
    )
    entry = f"fn {_ENTRY}(x: f32) -> f32 {{\n    return {op.function}(x{arguments});\n}}"
    source = with_prefix(link("\n\n".join(filter(None, (entry, op.source)))), f"{name}__", _ENTRY)
    if re.search(rf"(?<![.\w]){name}\s*[(<]", re.sub(r"//.*", "", source)):
        raise ParameterError(
            f"wgsl: {name!r} would hide a WGSL built-in that the function uses. Try 'my_{name}'."
        )
    return source.replace(_ENTRY, name)


def _literal(number: float) -> str:
    """WGSL for an f32 constant.

    Infinity has no literal and a subnormal literal may be flushed, so both are written as bits.
    """
    (bits,) = struct.unpack("<I", number_bits("wgsl", number, FLOAT32))
    is_ordinary = number == 0 or 0 < bits >> 23 & 0xFF < 0xFF
    return f"{number!r}f" if is_ordinary else f"from_bits({bits:#x}u)"

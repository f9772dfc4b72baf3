"""Shortens wgpu-py's start-up, half of which goes on reading the names of C types.

Before cffi reads a name such as "WGPULimits *", it parses a typedef for each of the header's
hundreds of types. That takes some 40 ms, and opening a device and running a kernel takes 35 names.
"""

import copy
import re
from typing import Any


def parse_only_what_is_named(ffi: Any) -> None:
    """`ffi` finds the same types as before. One whose insides we do not know is left alone."""
    parser: Any = getattr(ffi, "_parser", None)
    if not isinstance(getattr(parser, "_declarations", None), dict):
        return

    def parse_type(name: str) -> Any:
        words, narrowed = set(re.findall(r"\w+", name)), copy.copy(parser)
        # The keys are of the form "typedef WGPULimits".
        narrowed._declarations = {
            key: declared
            for key, declared in parser._declarations.items()
            if key.rpartition(" ")[2] in words
        }
        parsed = type(parser).parse_type(narrowed, name)
        # A name such as "struct new *" declares its type.
        parser._declarations.update(narrowed._declarations)
        return parsed

    parser.parse_type = parse_type

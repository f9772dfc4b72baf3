"""Speeds up wgpu-py's start-up, half of which is spent parsing the names of C types.

Each time cffi parses a name such as "WGPULimits *", it first parses a typedef for each of the
hundreds of types in wgpu's header. That takes about 40 ms, and opening a device and running one
kernel needs 35 names.
"""

import copy
import re
from typing import Any


def parse_only_what_is_named(ffi: Any) -> None:
    """Patch `ffi` to parse only the typedefs that a type's name mentions.

    The resulting types are the same. If cffi's internals are not as we expect, nothing is patched.
    """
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
        # Parsing a name such as "struct new *" declares a new type, so keep any additions.
        parser._declarations.update(narrowed._declarations)
        return parsed

    parser.parse_type = parse_type

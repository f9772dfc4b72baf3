"""A linker for WGSL, which has no includes.

`link` appends to a shader the library declarations that it uses. `size_of` counts a function's
operations, so that fusion can estimate what an op costs.
"""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
# An installed package has the shaders inside it, in `_wgsl`. A git clone has them beside the
# package, in `wgsl`, and Python imports the clone whenever it is started in the clone's root.
WGSL = _PACKAGE / "_wgsl" if (_PACKAGE / "_wgsl").is_dir() else _PACKAGE.parent / "wgsl"

_COMMENT = re.compile(r"//.*")
_IDENTIFIER = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
# A declaration starts in the first column. So does the closing brace of a function or a struct.
_DECLARATION = re.compile(
    r"^(?:(?:fn|struct) (\w+).*?^}|(?:const|alias) (\w+).*?;)", re.MULTILINE | re.DOTALL
)
_CALL = re.compile(r"(\w+)\(")
_OPERATOR = re.compile(r"[-+*/%&|^<>]+|[=!]=")
# Text that costs no instruction: bit casts, constructors, and minus signs in literals.
_FREE = re.compile(r"\b(?:bitcast|vec\d|Int|ExpParts)\b(?:<\w+>)?|(?<=[(,] )-(?=\d)|(?<=\d[ep])-")


def _declarations(source: str) -> dict[str, str]:
    return {found[1] or found[2]: found[0] for found in _DECLARATION.finditer(source)}


@cache
def _library() -> dict[str, str]:
    declarations: dict[str, str] = {}
    for folder in ("lib", "activations"):
        for path in (WGSL / folder).iterdir():
            if path.name.endswith(".wgsl"):
                declarations.update(_declarations(path.read_text(encoding="utf-8")))
    return declarations


def _mentions(source: str) -> list[str]:
    return _IDENTIFIER.findall(_COMMENT.sub("", source))


def link(source: str) -> str:
    """Returns `source`, followed by each library declaration that it uses, directly or not."""
    library = _library()
    seen = set(_declarations(source))
    parts = [source]
    for part in parts:
        for name in _mentions(part):
            if name in library and name not in seen:
                seen.add(name)
                parts.append(library[name])
    return "\n\n".join(parts) + "\n"


class Size(NamedTuple):
    """The cost of a function, counted as if every call into the library were inlined."""

    # Operators and calls of built-in functions.
    operations: int
    has_loop: bool


@lru_cache(maxsize=1024)
def size_of(function: str, definitions: str = "") -> Size:
    """Measures `function`, which is declared in `definitions` if given, or else in the library."""
    library = _library()
    source = _declarations(definitions)[function] if definitions else library[function]
    body = _FREE.sub("", _COMMENT.sub("", source).partition("{")[2])
    calls = _CALL.findall(body)
    callees = [size_of(name) for name in calls if library.get(name, "").startswith("fn")]
    own = len(_OPERATOR.findall(body)) + len(calls) - len(callees)
    return Size(
        own + sum(callee.operations for callee in callees),
        "for" in _IDENTIFIER.findall(body) or any(callee.has_loop for callee in callees),
    )


def with_prefix(source: str, prefix: str, keep: str) -> str:
    """Prefixes every declared name except `keep`, so that two linked sources can share a shader."""
    names = set(_declarations(source)) - {keep}
    return _IDENTIFIER.sub(lambda word: prefix + word[0] if word[0] in names else word[0], source)

"""The library of WGSL functions: adds to a shader those that it mentions, and measures them.

WGSL has no includes.
"""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
# An installed package holds the shaders. In a clone they lie beside it, and Python imports the
# clone whenever it starts in the clone's root.
WGSL = _PACKAGE / "_wgsl" if (_PACKAGE / "_wgsl").is_dir() else _PACKAGE.parent / "wgsl"

_COMMENT = re.compile(r"//.*")
_IDENTIFIER = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
# A declaration starts in the first column, and a function or struct ends there too.
_DECLARATION = re.compile(
    r"^(?:(?:fn|struct) (\w+).*?^}|(?:const|alias) (\w+).*?;)", re.MULTILINE | re.DOTALL
)
_CALL = re.compile(r"(\w+)\(")
_OPERATOR = re.compile(r"[-+*/%&|^<>]+|[=!]=")
# Bit casts, constructors and the signs of literals take no instruction.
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
    """`source`, followed by all that it needs from `wgsl/lib` and `wgsl/activations`."""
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
    """A function's operators and built-in calls, once every call into the library is inlined."""

    operations: int
    has_loop: bool


@lru_cache(maxsize=1024)
def size_of(function: str, definitions: str = "") -> Size:
    """`function` is in the library, or else among a user's `definitions`."""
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
    """Rename all declarations but `keep`, so that two linked texts can share a shader."""
    names = set(_declarations(source)) - {keep}
    return _IDENTIFIER.sub(lambda word: prefix + word[0] if word[0] in names else word[0], source)

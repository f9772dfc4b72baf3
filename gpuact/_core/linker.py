"""Completes a shader with the library declarations that it mentions. WGSL has no includes."""

import re
from functools import cache
from importlib.resources import files

_COMMENT = re.compile(r"//.*")
_IDENTIFIER = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
# A declaration starts in the first column, and a function or struct ends there too.
_DECLARATION = re.compile(
    r"^(?:(?:fn|struct) (\w+).*?^}|(?:const|alias) (\w+).*?;)", re.MULTILINE | re.DOTALL
)


def _declarations(source: str) -> dict[str, str]:
    return {found[1] or found[2]: found[0] for found in _DECLARATION.finditer(source)}


@cache
def _library() -> dict[str, str]:
    declarations: dict[str, str] = {}
    for folder in ("lib", "activations"):
        for path in files("gpuact._wgsl").joinpath(folder).iterdir():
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


def with_prefix(source: str, prefix: str, keep: str) -> str:
    """Rename all declarations but `keep`, so that two linked texts can share a shader."""
    names = set(_declarations(source)) - {keep}
    return _IDENTIFIER.sub(lambda word: prefix + word[0] if word[0] in names else word[0], source)

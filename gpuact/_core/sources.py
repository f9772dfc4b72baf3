"""The nodes of a user's model, as plans and profiles name them."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

# A list of nodes is wrapped at this many characters, but never inside a name.
_LINE_WIDTH = 100


class Source(NamedTuple):
    """One node of an ONNX model. Sorting by `position` gives the order of the model's file."""

    position: int
    op: str
    name: str

    def __str__(self) -> str:
        # `repr` escapes line breaks and terminal codes, which a name from a file may hold.
        return f"{self.op if self.op.isprintable() else repr(self.op)} {self.name!r}"


Sources: TypeAlias = tuple[Source, ...]


def wrapped(sources: Iterable[Source]) -> list[str]:
    """The sources as lines of text, with commas between them."""
    lines: list[str] = []
    for text in map(str, sources):
        if lines and len(lines[-1]) + len(text) < _LINE_WIDTH:
            lines[-1] += f", {text}"
        else:
            lines.append(text)
    return [*(f"{line}," for line in lines[:-1]), *lines[-1:]]

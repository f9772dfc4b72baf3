"""Collects a model's unsupported operators and types, and lists them in one short message."""

import reprlib
from collections import Counter

# A model with more kinds of problem than this is far from running. A longer list would not help.
_MAX_LINES = 20
# The subject of a refusal is one of these words or, for a node, the name of its operator.
_TENSORS = ("input", "output", "initializer")

_SHORT = reprlib.Repr()
_SHORT.maxstring = 120


def shortened(name: str) -> str:
    """A name from the model, quoted and escaped, with its middle cut out if it is very long."""
    return _SHORT.repr(name)


class Refusals:
    """Keeps a count and the first example for each subject and reason. An empty one is falsy."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}

    def add(self, subject: str, name: str, reason: str) -> None:
        self._counts[subject, reason] += 1
        self._examples.setdefault((subject, reason), name)

    def __bool__(self) -> bool:
        return bool(self._counts)

    def __str__(self) -> str:
        lines = [f"  {self._line(*key)}" for key in list(self._counts)[:_MAX_LINES]]
        if len(self._counts) > _MAX_LINES:
            lines.append(f"  and {len(self._counts) - _MAX_LINES:,} more")
        advice = "Export the model without these. docs/operators.md lists what is supported."
        return "\n".join(["gpuact cannot run this model:", *lines, advice])

    def _line(self, subject: str, reason: str) -> str:
        count, example = self._counts[subject, reason], shortened(self._examples[subject, reason])
        noun = subject if subject in _TENSORS else "node"
        where = f"1 {noun}, {example}" if count == 1 else f"{count:,} {noun}s, such as {example}"
        # An unknown operator's name comes from the model, so escape it too. The slice drops quotes.
        return f"{shortened(subject)[1:-1]}: {reason.removesuffix('.')} ({where})"

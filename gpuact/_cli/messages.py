"""Prints the library's errors and warnings for someone at a terminal, who has written no Python."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from gpuact._cli.terminal import tell
from gpuact._core.errors import FileError, GpuactError, UnsupportedError

# The commands check their own arguments and files, in their own words. These patterns cover the
# errors that only the library can detect, and whose wording is meant for a Python caller.
_REWORDINGS = (
    # The name of the function that raised, at the start or after the name of a model's node.
    (r"(^|(?<=: ))(tensor|generate|copy): ", ""),
    (r"^gpuact cannot ", "cannot "),
    (r"( node '[^']*': )[a-z][a-z0-9_]*: ", r"\1"),
    (r" Convert [^.]* with \.astype\([^)]*\)[^.]*\.", " The model needs a Cast node there."),
    (r" Work on it in pieces\.", " Use a smaller batch or smaller inputs."),
    (r"(?<=\s)max_length\b(?= is |\.)", "--max-length"),
    (
        r"The device was lost or destroyed.*",
        "The device was lost, which usually means that its driver was reset. Try again.",
    ),
)


def complain(problem: object) -> None:
    """Prints an error as one line. A list of unsupported operators keeps its line breaks."""
    text = str(problem)
    lines = text.split("\n") if isinstance(problem, UnsupportedError) else [" ".join(text.split())]
    # A FileError is already worded for the command line, and a pattern could match the path in it.
    is_reworded = isinstance(problem, GpuactError) and not isinstance(problem, FileError)
    for pattern, replacement in _REWORDINGS if is_reworded else ():
        lines = [re.sub(pattern, replacement, line) for line in lines]
    tell("gpuact: " + "\n".join(lines))


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints each distinct warning once, as one line with no source file."""
    shown = set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            complain(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield

"""Prints text that may come from a model's files, without letting it control the terminal."""

import re
import sys

# Every control character except the tab and the newline.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text`, with its control characters spelled out."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    """Prints a result on stdout. A character that its encoding lacks is spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(text: str) -> None:
    """Prints a remark or an error on stderr."""
    print(printable(text), file=sys.stderr, flush=True)

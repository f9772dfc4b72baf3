"""Number parsers for argparse, whose default errors would name a Python function."""

import argparse
from collections.abc import Callable
from contextlib import suppress


def number(
    kind: type, wanted: str, is_valid: Callable[[float], bool] = lambda _: True
) -> Callable[[str], object]:
    """Returns a parser of ints or floats. `wanted` completes the sentence "it must be ..."."""

    def parse(text: str) -> object:
        with suppress(ValueError):
            if is_valid(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"it must be {wanted}, not {text!r}")

    return parse


whole_number = number(int, "a whole number")
positive_count = number(int, "a whole number, 1 or more", lambda count: count > 0)

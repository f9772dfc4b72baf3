"""Converts nested tuples, lists and dicts to a flat list of leaves, and back."""

from collections.abc import Hashable, Iterator
from typing import Any


def flatten(tree: Any, leaves: list[Any]) -> Hashable:
    """Appends the leaves of `tree` to `leaves`, and returns a hashable structure for `rebuild`.

    The structure is None for a leaf. For a container, it is (type, dict keys or None, children).
    """
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([flatten(x, leaves) for x in tree.values()])
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([flatten(x, leaves) for x in tree])
    leaves.append(tree)
    return None


def rebuild(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [rebuild(child, leaves) for child in children]
    if keys is not None:
        rebuilt = kind()
        rebuilt.update(dict(zip(keys, items)))
        return rebuilt
    return kind(*items) if hasattr(kind, "_fields") else kind(items)

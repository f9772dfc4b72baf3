"""Functions that give the positions of elements."""

__all__: list[str] = []

"""Functions that make a tensor."""

__all__: list[str] = []

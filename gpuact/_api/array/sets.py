"""The distinct elements of a tensor."""

__all__: list[str] = []

"""The dtypes' names, and what can be asked of them."""

__all__: list[str] = []

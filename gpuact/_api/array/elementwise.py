"""The elementwise functions that are not activations."""

__all__: list[str] = []

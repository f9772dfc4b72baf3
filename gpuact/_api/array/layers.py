"""Layers and padding, with PyTorch's or NumPy's signatures."""

__all__: list[str] = []

"""Products of tensors, and transposes."""

__all__: list[str] = []

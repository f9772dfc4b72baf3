"""Sorting, and the largest few."""

__all__: list[str] = []

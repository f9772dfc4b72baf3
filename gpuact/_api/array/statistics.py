"""Reductions, running totals and differences."""

__all__: list[str] = []

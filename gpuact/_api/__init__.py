"""Tensors, functions and transforms, as users call them."""

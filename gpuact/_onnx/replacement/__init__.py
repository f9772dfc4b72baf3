"""Stands in for the onnxruntime package, for libraries that are written for it."""

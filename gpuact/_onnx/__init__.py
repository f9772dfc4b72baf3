"""The ONNX front end: reads a model, and turns each of its nodes into gpuact's own ops.

ONNX's names and default values are resolved here, so the layers below never see them.
"""

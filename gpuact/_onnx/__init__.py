"""The ONNX front end: reads a model, and turns each of its nodes into gpuact's own ops.

ONNX's names and default values are resolved here, so the layers below never see them.

A model goes through three phases:

1. Load (model.py). Each ONNX node becomes a *step*, and the steps are simplified without knowing
   any input shapes.
2. Build (build.py, segment.py). For one set of input shapes, the steps run on symbolic tensors.
   This gives a graph of ops, which is compiled to a *plan*: the list of kernels to launch.
3. Run (executable.py, run.py). The cached plan is executed on the *feeds*, the caller's inputs.

If the build needs a value that only a run can give, it *pauses*, and the model is split there into
*segments*, each with its own plan (pauses.py).
"""

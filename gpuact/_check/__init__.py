"""Measures the activations on a device against float64: the engine of `gpuact check`."""

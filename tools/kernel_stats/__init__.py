"""Counts the instructions and registers in gpuact's kernels as compiled for a GPU, with no GPU."""

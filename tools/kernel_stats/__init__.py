"""What a real GPU's compiler makes of our kernels, measured with no GPU."""

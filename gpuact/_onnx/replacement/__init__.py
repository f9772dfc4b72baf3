"""A stand-in for the onnxruntime package, so that libraries written for it run on gpuact."""

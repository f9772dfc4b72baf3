"""Benchmarks of SmolLM2-135M in `LanguageModel`, compared with ONNX Runtime and llama.cpp."""

"""Generates text with an ONNX export of a decoder, keeping its KV cache on the device."""

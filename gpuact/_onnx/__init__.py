"""The ONNX importer: ONNX's names and defaults end here."""

"""The language section: SmolLM2-135M through `LanguageModel`, beside ONNX Runtime and llama.cpp."""

"""The parts of `gpuact chat` around `LanguageModel`: model files, tokenizer and conversation.

This is the only package that imports the libraries of the `chat` extra.
"""

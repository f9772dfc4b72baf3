"""What `gpuact chat` needs beside a `LanguageModel`: its files, its tokenizer and a conversation.

Only this package imports the libraries of the `chat` extra.
"""

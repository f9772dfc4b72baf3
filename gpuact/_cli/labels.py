"""Reads the names of a classifier's classes from a text or JSON file."""

import json
from pathlib import Path
from typing import Any

from gpuact._cli.extensions import extension_of
from gpuact._core.errors import FileError


def read_labels(path: str) -> list[str]:
    """The labels in the order of their classes. A text file has one on each line."""
    data = Path(path).read_bytes()
    try:
        # json's detector tells UTF-8 from UTF-16 in plain text too, even with no byte order mark.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise FileError(f"--labels {path} is not UTF-8 text. Save it as UTF-8.") from None
    if extension_of(path) == ".json":
        return _from_json(text, path)
    return [label for line in text.splitlines() if (label := line.strip())]


def _from_json(text: str, path: str) -> list[str]:
    """Takes a list, an object keyed by class number, or a Hugging Face config.json."""
    try:
        found: Any = json.loads(text)
        if isinstance(found, dict):
            by_number = found.get("id2label", found)
            found = [by_number[str(number)] for number in range(len(by_number))]
        # Keras lists each class as [WordNet id, name].
        labels = [label[-1] if isinstance(label, list) else label for label in found]
        if isinstance(found, list) and all(isinstance(label, str) for label in labels):
            return [" ".join(label.split()) for label in labels]
    except json.JSONDecodeError as error:
        raise FileError(f"--labels {path} is not valid JSON: {error}.") from None
    except (LookupError, TypeError, ValueError, RecursionError):
        pass
    raise FileError(
        f'--labels {path} holds no labels. Give a list of names, an object such as {{"0": "cat", '
        '"1": "dog"}, or a config.json with an id2label.'
    )

"""Reads a model's text and JSON files, with errors that name the file."""

import json
from pathlib import Path
from typing import Any

from gpuact._chat.errors import ModelFileError, damaged


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelFileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty dict if the file does not exist."""
    if not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise damaged(path, error) from None
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object")
    return value

"""Finds a language model's `.onnx` file, and reads the JSON settings that come with it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from gpuact._onnx.errors import ModelError, ModelNotFoundError, short_list

# In order of precedence: the first file that has a setting wins.
SETTINGS_FILES = ("generation_config.json", "genai_config.json", "config.json")
_LENGTH_KEYS = ("context_length", "max_position_embeddings", "n_positions")


class Settings(NamedTuple):
    end_tokens: frozenset[int]
    # The longest context, in tokens, that the model was made for.
    max_length: int | None
    head_size: int | None


def model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    for found in (path / "model.onnx", path / "onnx" / "model.onnx"):
        if found.is_file():
            return found
    others = sorted(
        str(x.relative_to(path)) for x in (*path.glob("*.onnx"), *path.glob("onnx/*.onnx"))
    )
    advice = (
        f"Give the path of one of its models: {short_list(others)}."
        if others
        else "Export the model to ONNX first."
    )
    raise ModelNotFoundError(f"the folder {path} has no model.onnx. {advice}")


def read_settings(model: Path) -> Settings:
    """Reads the settings files in the model's folder.

    If that folder is named `onnx`, its parent is searched too, because Hugging Face repositories
    keep the settings there.
    """
    folders = [model.parent, *([model.parent.parent] if model.parent.name == "onnx" else [])]
    tables = [
        (x, _read(x))
        for folder in folders
        for name in SETTINGS_FILES
        if (x := folder / name).is_file()
    ]
    ends = next((found for path, x in tables if (found := _integers(path, x, "eos_token_id"))), [])

    def size(*keys: str) -> int | None:
        given = (n for path, x in tables for key in keys for n in _integers(path, x, key))
        return next((n for n in given if n > 0), None)

    return Settings(frozenset(ends), size(*_LENGTH_KEYS), size("head_size"))


def _read(path: Path) -> dict[str, Any]:
    try:
        table = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read {path}: {error}. Download it again, or remove it.") from None
    if not isinstance(table, dict):
        raise ModelError(f"{path} does not hold a JSON object. Download it again, or remove it.")
    # onnxruntime-genai nests these settings under "model" and "model.decoder".
    settings = table["model"] if isinstance(table.get("model"), dict) else table
    decoder = settings.get("decoder")
    return decoder | settings if isinstance(decoder, dict) else settings


def _integers(path: Path, table: dict[str, Any], key: str) -> list[int]:
    given = table.get(key)
    numbers = [] if given is None else given if isinstance(given, list) else [given]
    if not all(type(number) is int for number in numbers):
        raise ModelError(f"{key} in {path} is {given!r}. Make it an integer, or a list of them.")
    return numbers

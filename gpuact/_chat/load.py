"""Finds, downloads and loads the model that the user named, with its tokenizer."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import gpuact.onnx
from gpuact._chat import llama
from gpuact._chat.cache import cached
from gpuact._chat.errors import ModelFileError
from gpuact._chat.sources import Folder, Source, open_source
from gpuact._chat.tokenizer import Tokenizer
from gpuact._core.errors import DeviceError, GpuactError
from gpuact._onnx.language.settings import SETTINGS_FILES

# The file names under which decoder models are usually exported, in order of preference. A float16
# export ranks below its float32 equivalent, because not every adapter has native float16.
_EXPORTS = (
    r"(onnx/)?model_q4\.onnx",
    r".*cpu[^/]*int4[^/]*/[^/]*\.onnx",
    r"model\.onnx",
    r"(onnx/)?model_q4f16\.onnx",
    r"onnx/model\.onnx",
    r"(onnx/)?model_fp16\.onnx",
)
_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")


def load(
    name: str, max_length: int, tell: Callable[[str], None]
) -> tuple[gpuact.onnx.LanguageModel, Tokenizer]:
    """Loads an .onnx file, a folder or a Hub repository. `tell` shows the user a message."""
    path = Path(name)
    if path.is_file():
        if path.suffix.lower() != ".onnx":
            raise ModelFileError(
                f"{name} is not an .onnx file. Give an .onnx file, or the model's folder."
            )
        folder = path.absolute().parent
        source = Folder(folder.parent if folder.name == "onnx" else folder)
        tokenizer = _tokenizer(source, path.absolute().relative_to(source.root).as_posix())
        return gpuact.onnx.LanguageModel(path, max_length), tokenizer
    return _best_model(open_source(name), max_length, tell)


def _best_model(
    source: Source, max_length: int, tell: Callable[[str], None]
) -> tuple[gpuact.onnx.LanguageModel, Tokenizer]:
    """Loads the preferred ONNX export in `source`, or else converts its checkpoint."""
    export = _best_export(source.names)
    shards = [name for name in source.names if _SHARD.fullmatch(name)]
    convertible = bool(shards) and "config.json" in source.names
    if not (export or convertible):
        raise source.lacks(
            "model.onnx, and no model.safetensors with a config.json. "
            "Give the .onnx file itself, or export the model with `optimum-cli export onnx`."
        )
    # Fetch the tokenizer first. It is small, and without it the weights are not worth downloading.
    tokenizer = _tokenizer(source, export or "")
    if export:
        try:
            return gpuact.onnx.LanguageModel(_fetch_export(source, export), max_length), tokenizer
        except GpuactError as error:
            if not convertible or isinstance(error, DeviceError | MemoryError):
                raise
            tell(f"Trying the checkpoint, as {export} cannot be used. {error}")
            tokenizer = _tokenizer(source, "")
    return gpuact.onnx.LanguageModel(_converted(source, shards, tell), max_length), tokenizer


def _best_export(names: list[str]) -> str | None:
    known = (name for pattern in _EXPORTS for name in names if re.fullmatch(pattern, name))
    others = [name for name in names if name.endswith(".onnx") and "/" not in name]
    return next(known, others[0] if len(others) == 1 else None)


def _beside(source: Source, export: str, files: tuple[str, ...]) -> list[str]:
    """Returns the paths at which `files` exist, in the export's folder and then in the root."""
    names = [str(PurePosixPath(export).parent / file) for file in files] + list(files)
    return [name for name in dict.fromkeys(names) if name in source.names]


def _tokenizer(source: Source, export: str) -> Tokenizer:
    found = _beside(source, export, ("tokenizer.json",))
    if not found:
        raise source.lacks(
            "tokenizer.json. Copy it and tokenizer_config.json from the "
            "original model, or save the tokenizer with the transformers library."
        )
    for name in _beside(source, found[0], _TOKENIZER):
        source.fetch(name)
    return Tokenizer(source.fetch(found[0]).parent)


def _fetch_export(source: Source, export: str) -> Path:
    # External data is named model.onnx.data, model.onnx_data, model.onnx_data_1 and so on.
    data = [name for name in source.names if name.startswith(export) and name != export]
    # Fetch the .onnx file last. An offline run that finds it can then rely on having all its data.
    for name in _beside(source, export, SETTINGS_FILES) + data:
        source.fetch(name)
    return source.fetch(export)


def _converted(source: Source, names: list[str], tell: Callable[[str], None]) -> Path:
    sizes = llama.read_config(source.fetch("config.json"), source.label)
    configs = {
        name: source.fetch(name).read_bytes() for name in _beside(source, "", SETTINGS_FILES)
    }
    shards = [source.fetch(name) for name in names]
    stamps = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in shards]

    def write(folder: Path) -> None:
        tell(
            f"Converting the checkpoint to 4 bits. The result is saved in {folder.parent} for "
            "later runs."
        )
        llama.convert(sizes, shards, folder)
        for name, content in configs.items():
            (folder / name).write_bytes(content)

    return cached(repr((llama.VERSION, configs, stamps)), write)

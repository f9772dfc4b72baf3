"""The disk cache of converted models. An entry that is missing or damaged is converted again."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from gpuact._chat.errors import ModelFileError
from gpuact._core.cache_folder import cache_folder

_MOST_MODELS = 4
_CHECKSUMS = "checksums"


def cached(key: str, write: Callable[[Path], None]) -> Path:
    """Returns the cache folder for `key`. If it is missing or damaged, calls `write` to fill it."""
    root = cache_folder() / "converted"
    folder = root / f"model-{hashlib.sha256(os.fsencode(key)).hexdigest()[:16]}"
    if not _is_intact(folder):
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / "lock"):
                # Another process may have made the folder while this one waited for the lock.
                if not _is_intact(folder):
                    _make(folder, write)
        except OSError as error:
            raise ModelFileError(
                f"Cannot store the converted model in {root}: {error}. "
                "Set GPUACT_CACHE_DIR to a folder that has room and that you can write to."
            ) from None
    with suppress(OSError):
        os.utime(folder)
    return folder


def _make(folder: Path, write: Callable[[Path], None]) -> None:
    """Fills `folder` by way of a temporary one, and evicts the least recently used models."""
    # The name is fixed, so that the next conversion removes whatever a killed process left behind.
    partial = folder.with_name("partial")
    _remove(partial)
    try:
        partial.mkdir()
        write(partial)
        (partial / _CHECKSUMS).write_bytes(_checksums(partial))
        _remove(folder)
        by_last_use = sorted(folder.parent.glob("model-*"), key=lambda path: -path.lstat().st_mtime)
        for old in by_last_use[_MOST_MODELS - 1 :]:
            _remove(old)
        partial.rename(folder)
    finally:
        _remove(partial)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUMS).read_bytes() == _checksums(folder) != b""
    except OSError:
        return False


def _checksums(folder: Path) -> bytes:
    """Lists each file's SHA-256. Without it, damaged weights would load and give nonsense."""
    lines = []
    # Skip hidden files, which a file manager may add.
    for path in sorted(set(folder.glob("[!.]*")) - {folder / _CHECKSUMS}):
        with open(path, "rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    return os.fsencode("".join(lines))

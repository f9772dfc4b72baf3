"""Writes a file so that it is replaced whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpuact._core.errors import FileError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which replaces `path` only if the block ends without an error.

    A path that cannot be written raises on entry, before the block has done any work.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device, such as /dev/null, is written to and never replaced.
        with _opened(path, "wb", path) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    if os.fspath(path).endswith(("/", os.sep)) or not os.fspath(path) or not target.parent.is_dir():
        raise FileError(f"Cannot write '{path}'. Name a file in a folder that exists.")
    partial = target.with_name(f".gpuact-{os.urandom(8).hex()}.partial")
    try:
        with _opened(partial, "xb", path) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _opened(path: str | os.PathLike[str], mode: str, shown: object) -> IO[bytes]:
    """An error names `shown`, the path that the user gave, and not our temporary file."""
    try:
        return open(path, mode)
    except OSError as error:
        raise FileError(f"Cannot write '{shown}': {error.strerror}. Choose another path.") from None

"""Writes a file so that it is replaced whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gpuact._core.errors import FileError

_LONGEST_NAME = 255


class _Abandoned(Exception):
    """Leaves a `replacing` block without replacing anything."""


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises a FileError if `path` cannot be written. It leaves the path as it is."""
    if is_stream(path):
        # Opening and closing a pipe would tell its reader that the output has ended.
        _require_access(path)
        return
    with suppress(_Abandoned), replacing(path):
        raise _Abandoned


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yields a file to write, which replaces `path` only if the block ends without an error.

    A path that cannot be written raises on entry, before the block has done any work.
    """
    _require_access(path)
    if is_stream(path):
        with _naming_a_full_disk(path), _opened(path, "wb", path) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    if os.fspath(path).endswith(("/", os.sep)) or not os.fspath(path) or not target.parent.is_dir():
        raise FileError(f"Cannot write '{path}'. Name a file in a folder that exists.")
    partial = target.with_name(f".gpuact-{os.urandom(8).hex()}.partial")
    try:
        with _naming_a_full_disk(path), _opened(partial, "xb", path) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            os.replace(partial, target)
        except OSError as error:
            raise _unwritable(path, error.strerror) from None
    finally:
        partial.unlink(missing_ok=True)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe or a device, such as /dev/null. Those are written to directly."""
    return os.path.exists(path) and not os.path.isfile(path)


def _require_access(path: str | os.PathLike[str]) -> None:
    # Windows may report a name that is too long as a file that does not exist.
    if len(os.path.basename(path)) > _LONGEST_NAME:
        raise _unwritable(path, "the name is too long")
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    if os.path.isdir(path):
        raise _unwritable(path, "it is a folder")
    if not os.access(path, os.W_OK):
        raise _unwritable(path, "it is read-only")


@contextmanager
def _naming_a_full_disk(path: object) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG):
            raise _unwritable(path, error.strerror) from None
        raise


def _unwritable(path: object, reason: str | None) -> FileError:
    return FileError(f"Cannot write '{path}': {reason}. Choose another path.")


def _opened(path: str | os.PathLike[str], mode: str, shown: object) -> IO[bytes]:
    """Opens `path`. An error names `shown`, the user's path, and not our temporary file."""
    try:
        return open(path, mode)
    except OSError as error:
        raise _unwritable(shown, error.strerror) from None

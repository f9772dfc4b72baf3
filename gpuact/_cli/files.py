"""Reads .npy and .npz files, whole or in pieces. Nothing here unpickles."""

import io
import math
import os
import signal
import stat
import sys
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gpuact._core import files as core_files
from gpuact._core.errors import FileError as FileError
from gpuact._core.errors import GpuactError

_PIECE_SIZE = 1 << 22
_MOST_AXES = 32
_ZIP_MAGIC = b"PK"


class Header(NamedTuple):
    """The header of a .npy file."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ArrayFile:
    """The values of one array in an open file, addressed by their offset in the file's order.

    The file must be at the first value. It need not be seekable if it is used from start to end.
    `label` names the file in errors.
    """

    def __init__(self, file: IO[bytes], header: Header, label: object = "a temporary file") -> None:
        self.header, self._file, self._label = header, file, label
        self._offset = 0

    @property
    def can_seek(self) -> bool:
        # A zip member reports that it is seekable, but it seeks by reading from the start.
        return self._file.seekable() and not isinstance(self._file, zipfile.ZipExtFile)

    def read(self, offset: int, count: int) -> NDArray[Any]:
        self._move_to(offset, count)
        wanted = count * self.header.dtype.itemsize
        with _reported_as_damage(self._label, ".npz"):
            data = self._file.read(wanted)
        if len(data) < wanted:
            raise _cut_short(self._label, self.header)
        return np.frombuffer(data, self.header.dtype)

    def write(self, offset: int, values: NDArray[Any]) -> None:
        self._move_to(offset, values.size)
        self._file.write(values.reshape(-1).view(np.uint8).data)

    def _move_to(self, offset: int, count: int) -> None:
        if offset != self._offset:
            self._file.seek((offset - self._offset) * self.header.dtype.itemsize, os.SEEK_CUR)
        self._offset = offset + count


def holds_arrays(file: io.BufferedReader) -> bool:
    """Whether `file` starts as a .npy or .npz file does, whatever its name. Consumes nothing."""
    return file.peek(2).startswith((_ZIP_MAGIC, npy.MAGIC_PREFIX[:2]))


def load_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in a .npy file, or the only array in a .npz file."""
    return only_array(load_arrays(path), path)


def only_array(arrays: dict[str, NDArray[Any]], path: object) -> NDArray[Any]:
    if len(arrays) != 1:
        raise _not_one_array(path, len(arrays))
    return next(iter(arrays.values()))


def load_arrays(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays in a .npz file by name, or the array in a .npy file under the file's stem."""
    with open(path, "rb") as file:
        return read_arrays(file, path)


def read_arrays(file: io.BufferedReader, path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """As `load_arrays`, from a file that is already open."""
    if not file.peek(2).startswith(_ZIP_MAGIC):
        return {Path(path).stem: _read_array(file, path)}
    arrays = {}
    with _archive(file, path) as archive:
        for name in archive.namelist():
            with _member(archive, name, path) as member:
                arrays[name.removesuffix(".npy")] = _read_array(member, f"{name} in {path}")
    return arrays


@contextmanager
def reading_array(path: str) -> Iterator[ArrayFile]:
    """Opens a .npy file, or a .npz file with one array, to be read in pieces."""
    with open(path, "rb") as file:
        if not file.peek(2).startswith(_ZIP_MAGIC):
            header, status = _read_header(file, path), os.fstat(file.fileno())
            needed = header.size * header.dtype.itemsize
            if stat.S_ISREG(status.st_mode) and status.st_size - file.tell() < needed:
                raise _cut_short(path, header)
            yield ArrayFile(file, header, path)
            return
        with _archive(file, path) as archive:
            names = archive.namelist()
            if len(names) != 1:
                raise _not_one_array(path, len(names))
            with _member(archive, names[0], path) as member:
                yield ArrayFile(member, _read_header(member, f"{names[0]} in {path}"), path)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which replaces `path` whole or not at all, even on SIGTERM."""
    with _unwinding_if_terminated(), core_files.replacing(path) as file:
        yield file


@contextmanager
def _unwinding_if_terminated() -> Iterator[None]:
    """Turns SIGTERM into SystemExit, so that `finally` blocks run and remove a partial file."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _archive(file: IO[bytes], path: object) -> zipfile.ZipFile:
    if not file.seekable():
        raise FileError(f"{path} is a pipe, and a .npz file cannot be read from one. Pipe a .npy.")
    with _reported_as_damage(path, ".npz"):
        return zipfile.ZipFile(file)


@contextmanager
def _member(archive: zipfile.ZipFile, name: str, path: object) -> Iterator[IO[bytes]]:
    """Opens a member of `archive`. The block must read the whole array."""
    with _reported_as_damage(path, ".npz"):
        member = archive.open(name)
    with member:
        yield member
        # zipfile verifies the checksum only when a read reaches the end of the member.
        with _reported_as_damage(path, ".npz"):
            if member.read(1):
                raise ValueError(f"{name} is longer than its shape")


def _read_header(file: IO[bytes], label: object) -> Header:
    """Reads and checks a .npy header. `file` need not be seekable, and is left at the data."""
    with _reported_as_damage(label, ".npy"), warnings.catch_warnings(action="ignore"):
        magic = file.read(npy.MAGIC_LEN)
        if magic[:-2] != npy.MAGIC_PREFIX or magic[-2] not in (1, 2, 3):
            raise FileError(f"{label} is not a .npy file. Save the array in NumPy's .npy format.")
        # Version 3 differs from 2 only in the field names of records, which are refused below.
        read = npy.read_array_header_1_0 if magic[-2] == 1 else npy.read_array_header_2_0
        header = Header(*read(file))
    if header.dtype.kind not in "fiub":
        raise FileError(f"{label} holds {header.dtype}, not real numbers. Save it as float32.")
    sizes = [size for size in header.shape if size]
    if len(header.shape) > _MOST_AXES or min(sizes, default=0) < 0 or math.prod(sizes) >= 2**59:
        raise FileError(f"{label} is damaged: no array has shape {header.shape}. Save it again.")
    return header._replace(shape=tuple(map(int, header.shape)))


def _read_array(file: IO[bytes], label: object) -> NDArray[Any]:
    header = _read_header(file, label)
    values = ArrayFile(file, header, label)
    # Read in pieces, so that a header that claims a huge shape cannot make us allocate it.
    data = bytearray()
    for offset in range(0, header.size, _PIECE_SIZE):
        data += values.read(offset, min(_PIECE_SIZE, header.size - offset)).tobytes()
    array = np.frombuffer(data, header.dtype)
    shaped = array.reshape(header.shape, order="F" if header.fortran_order else "C")
    return shaped.astype(header.dtype.newbyteorder("="), copy=False)


def _cut_short(label: object, header: Header) -> FileError:
    return FileError(
        f"{label} is cut short: it ends before the {header.size:,} values of its shape "
        f"{header.shape}. Save or copy it again."
    )


def _not_one_array(path: object, count: int) -> FileError:
    return FileError(f"{path} holds {count} arrays, not one. Save the array in a file of its own.")


@contextmanager
def _reported_as_damage(label: object, kind: str) -> Iterator[None]:
    """Turns an error from reading a file into a FileError.

    It catches every type, because NumPy and zipfile pass on whatever their parsers raise.
    """
    try:
        yield
    except (GpuactError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise FileError(f"Cannot read {label}: {error.strerror}.") from error
        raise FileError(f"{label} is a damaged {kind} file ({error}). Save it again.") from error

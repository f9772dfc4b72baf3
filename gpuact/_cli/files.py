"""The files that commands read and write. Nothing here unpickles."""

import math
import os
import signal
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


class Header(NamedTuple):
    """What a .npy file says of its array."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def load_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in a .npy file, or the only one in a .npz file."""
    arrays = load_arrays(path)
    if len(arrays) != 1:
        raise FileError(f"{path} holds {len(arrays)} arrays, not one. Save one with numpy.save.")
    return next(iter(arrays.values()))


def load_arrays(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays in a .npz file by name, or the one in a .npy file under the file's stem."""
    with open(path, "rb") as file:
        if not file.peek(2).startswith(b"PK"):
            return {Path(path).stem: _read_array(file, path)}
        arrays = {}
        with _blaming(path, ".npz"), zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = _read_array(member, f"{name} in {path}")
                    # zipfile checks the checksum only on reaching the end.
                    if member.read(1):
                        raise ValueError(f"{name} is longer than its shape")
        return arrays


def read_header(file: IO[bytes], label: object) -> Header:
    """Leaves `file` at the first element. It need not be seekable."""
    magic = file.read(npy.MAGIC_LEN)
    if magic[:-2] != npy.MAGIC_PREFIX or magic[-2] not in (1, 2, 3):
        raise FileError(f"{label} is not a .npy file. Save one array with numpy.save.")
    # Version 3 differs from 2 only in the field names of records, which are refused below.
    read = npy.read_array_header_1_0 if magic[-2] == 1 else npy.read_array_header_2_0
    with _blaming(label, ".npy"), warnings.catch_warnings(action="ignore"):
        header = Header(*read(file))
    if header.dtype.kind not in "fiub":
        raise FileError(f"{label} holds {header.dtype}, not real numbers. Save it as float32.")
    sizes = [size for size in header.shape if size]
    if len(header.shape) > _MOST_AXES or min(sizes, default=0) < 0 or math.prod(sizes) >= 2**59:
        raise FileError(f"{label} is damaged: no array has shape {header.shape}. Save it again.")
    return header._replace(shape=tuple(map(int, header.shape)))


def read_pieces(
    file: IO[bytes], header: Header, label: object, step: int = _PIECE_SIZE
) -> Iterator[NDArray[Any]]:
    """The elements after the header, in the file's order, `step` at a time."""
    for start in range(0, header.size, step):
        wanted = min(step, header.size - start) * header.dtype.itemsize
        data = file.read(wanted)
        if len(data) < wanted:
            raise FileError(
                f"{label} is cut short: it ends before the {header.size:,} values of its shape "
                f"{header.shape}. Save or copy it again."
            )
        yield np.frombuffer(data, header.dtype)


def write_header(file: IO[bytes], header: Header) -> None:
    fields = {"descr": header.dtype.str, "fortran_order": header.fortran_order}
    npy.write_array_header_1_0(file, {**fields, "shape": header.shape})


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which replaces `path` whole or not at all, even on SIGTERM."""
    with _unwinding_if_terminated(), core_files.replacing(path) as file:
        yield file


@contextmanager
def _unwinding_if_terminated() -> Iterator[None]:
    """By default SIGTERM skips `finally` blocks, and would leave a partial file of any size."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _read_array(file: IO[bytes], label: object) -> NDArray[Any]:
    header = read_header(file, label)
    # Piece by piece, so that memory follows the file's real size and not its header's claim.
    data = bytearray()
    for piece in read_pieces(file, header, label):
        data += piece.tobytes()
    array = np.frombuffer(data, header.dtype)
    shaped = array.reshape(header.shape, order="F" if header.fortran_order else "C")
    return shaped.astype(header.dtype.newbyteorder("="), copy=False)


@contextmanager
def _blaming(label: object, kind: str) -> Iterator[None]:
    try:
        yield
    except GpuactError:
        raise
    except Exception as error:
        # NumPy and zipfile pass on whatever their tokenizer or decompressor raised.
        raise FileError(f"{label} is a damaged {kind} file ({error}). Save it again.") from error

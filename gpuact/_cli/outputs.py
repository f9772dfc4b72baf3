"""Checks the paths that a command will write, and writes arrays as .npy or .npz."""

import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from gpuact._cli.extensions import KNOWN, extension_of
from gpuact._cli.files import ArrayFile, FileError, Header, replacing
from gpuact._core.dtypes import Array
from gpuact._core.files import check_writable

ARRAY_FORMATS = (".npy", ".npz")

# Whoever unpacks an archive uses its members' names as paths, so only plain names are kept.
_PLAIN_NAME = re.compile(r"\w[\w.:-]{0,200}", re.ASCII)


def check_output(flag: str, path: str, formats: Collection[str]) -> None:
    """Raises if `path` cannot be written, or if its extension names a format outside `formats`.

    Commands call this before they start work. It leaves the path as it is.
    """
    extension = extension_of(path)
    if os.path.isdir(path):
        raise FileError(f"{flag} '{path}' is a folder. Name a file in it.")
    if extension in KNOWN and extension not in formats:
        raise FileError(
            f"{flag} '{path}': this command does not write {extension} files. "
            f"End the name with {' or '.join(formats)}."
        )
    check_writable(path)


def is_archive(path: str) -> bool:
    return extension_of(path) == ".npz"


def storable(array: Array) -> Array:
    """Converts the types that .npy cannot name, such as bfloat16, to float32, which is exact."""
    # `isbuiltin` is 2 for a type that another package, here ml_dtypes, has added to NumPy.
    return array if array.dtype.isbuiltin != 2 else array.astype(np.float32)


def save_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Writes a .npz file if `path` ends in .npz. Otherwise writes the only array as .npy."""
    if not is_archive(path) and len(arrays) != 1:
        raise FileError(f"the model gave {len(arrays)} arrays. Give -o an .npz file to hold them.")
    with replacing(path) as file:
        if not is_archive(path):
            _write_array(file, *arrays.values())
            return
        with zipfile.ZipFile(file, "w") as archive:
            for position, (name, array) in enumerate(arrays.items()):
                key = name if _PLAIN_NAME.fullmatch(name) else f"output {position}"
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    _write_array(member, array)


@contextmanager
def writing_array(file: IO[bytes], header: Header, as_archive: bool) -> Iterator[ArrayFile]:
    """Starts one array in `file`, to be written in pieces. In an archive its name is arr_0."""
    if not as_archive:
        yield _start_array(file, header)
        return
    with (
        zipfile.ZipFile(file, "w") as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
    ):
        yield _start_array(member, header)


def _write_array(file: IO[bytes], array: Array) -> None:
    array = np.asarray(storable(array), order="C")
    _start_array(file, Header(array.shape, False, array.dtype)).write(0, array)


def _start_array(file: IO[bytes], header: Header) -> ArrayFile:
    fields = {"descr": header.dtype.str, "fortran_order": header.fortran_order}
    npy.write_array_header_1_0(file, {**fields, "shape": header.shape})
    return ArrayFile(file, header)

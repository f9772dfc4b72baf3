"""Stores the *winners*, the variants that `gpuact tune` found faster, and hands them to plans.

Each winner is a small file of its own, which is replaced whole, so several processes can tune at
once with no lock. A file is never parsed. Its bytes are compared with what would be written for
each variant on offer, so a damaged or outdated file matches none and is ignored.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpuact import _kernels
from gpuact._core.cache_folder import cache_folder
from gpuact._core.linker import WGSL
from gpuact._core.view import Shape
from gpuact._engine.plan import Choose
from gpuact._graph.group import Group
from gpuact._ops.node import Kind, Value
from gpuact._runtime.device import Device

if TYPE_CHECKING:
    from gpuact._kernels.variant import Variant

# A folder holds the winners for one adapter, driver, kernel family and version of the kernels.
MAX_FOLDERS, MAX_WINNERS = 16, 4096
_MAX_FILE_BYTES = 2**16
_FOLDER_NAME = "[0-9a-f]{16}-[0-9a-f]{16}"

_choices: weakref.WeakKeyDictionary[Device, Choose | None] = weakref.WeakKeyDictionary()


def key_of(group: Group, default: Variant) -> str:
    """Returns the key that a group's winner is stored under. Similar groups share a key.

    The key has the group's ops, dtypes and layouts, and its sizes rounded up to powers of two. It
    also has the default variant, because the winner was timed against that default only.
    """
    inside, anchor = set(group.members), group.anchor
    operands = [
        _operand(x)
        for node in group.members
        for x in node.inputs
        if node is anchor or (x.node not in inside and x.node.op.kind is not Kind.GENERATED)
    ]
    results = [f"{node.dtype}{_rounded(node.shape)}" for node in group.stored]
    # The op's own integers matter too. A softmax's row length, for example, is in no shape.
    numbers = [x for x in vars(anchor.op).values() if isinstance(x, int)] if anchor else []
    work = _rounded((group.epilogue.size, *numbers))
    return f"{group.label} {work}: {', '.join(operands)} -> {', '.join(results)}, not {default!r}"


def _rounded(sizes: Shape) -> list[int]:
    return [size and 1 << (size - 1).bit_length() for size in sizes]


def _operand(x: Value) -> str:
    """The operand's dtype, rounded shape and layout. The layout has a character for each axis.

    They are "-" for size 1, "0" for broadcast, "1" for contiguous, "v" for a stride that is a
    multiple of four, and "s" for any other stride.
    """
    layout = (
        "-" if size == 1 else str(stride) if stride in (0, 1) else "s" if stride % 4 else "v"
        for size, stride in zip(x.shape, x.view.strides)
    )
    return f"{x.dtype}{_rounded(x.shape)} {''.join(layout)}"


class Winners:
    """The winners for one device. It does not see files that other processes add later."""

    def __init__(self, device: Device) -> None:
        self.folder = root() / f"{_adapter_hash(device)}-{_kernels_hash()}"
        # Each file's bytes, by name. They are None until a plan first asks for that file's key.
        self._contents: dict[str, bytes | None] = dict.fromkeys(_names_in(self.folder))

    def __len__(self) -> int:
        return len(self._contents)

    def choose(self, group: Group, offered: Sequence[Variant]) -> Variant:
        if len(offered) > 1:
            key = key_of(group, offered[0])
            if content := self._read(_hash([key.encode()])):
                return next((x for x in offered if _content(key, x) == content), offered[0])
        return offered[0]

    def _read(self, name: str) -> bytes | None:
        if self._contents.get(name, b"") is None:
            content = b""
            with suppress(OSError):
                if (self.folder / name).is_file():
                    with open(self.folder / name, "rb") as file:
                        content = file.read(_MAX_FILE_BYTES)
            self._contents[name] = content
        return self._contents.get(name)

    def check_writable(self) -> None:
        """Raises an OSError if `store` would."""
        root().mkdir(parents=True, exist_ok=True)
        probe = _temporary(self.folder if self.folder.is_dir() else root())
        try:
            probe.write_bytes(b"\n")
        finally:
            _remove(probe)

    def store(self, key: str, winner: Variant | None) -> None:
        """Saves a winner. None means that the default won, which removes any stored winner."""
        path = self.folder / _hash([key.encode()])
        if winner is None or path.is_dir():
            _remove(path)
            self._contents.pop(path.name, None)
        if winner is None:
            return
        if not self.folder.is_dir():
            # A stray file may have the folder's name.
            with suppress(OSError):
                self.folder.unlink()
            self.folder.mkdir(parents=True, exist_ok=True)
        temporary = _temporary(self.folder)
        try:
            temporary.write_bytes(_content(key, winner))
            os.replace(temporary, path)
        finally:
            _remove(temporary)
        self._contents[path.name] = _content(key, winner)
        _keep_newest([self.folder / name for name in _names_in(self.folder)], MAX_WINNERS)
        _keep_newest(_folders(), MAX_FOLDERS)


def stored_choice(device: Device) -> Choose | None:
    """Returns a function that picks the device's stored winners, or None if there are none.

    The disk is checked only once for each device.
    """
    if device not in _choices:
        names = _names_in(root())
        is_tuned = any(name.startswith(_adapter_hash(device)) for name in names)
        winners = Winners(device) if is_tuned else None
        _choices[device] = winners.choose if winners else None
    return _choices[device]


def remove_all() -> int:
    """Removes the winners of every adapter, and counts them. Raises an OSError if any stay."""
    count = 0
    for folder in _folders():
        count += len(_names_in(folder))
        with suppress(FileNotFoundError):
            (shutil.rmtree if folder.is_dir() and not folder.is_symlink() else os.unlink)(folder)
    return count


def root() -> Path:
    return cache_folder() / "tuned"


def _content(key: str, variant: Variant) -> bytes:
    return f"{key}\n{variant!r}\n".encode()[:_MAX_FILE_BYTES]


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _adapter_hash(device: Device) -> str:
    """A hash of the kernel family and the adapter's description, which has the driver's version."""
    about = sorted(device._adapter.info.items()), device._stream.capabilities.family
    return _hash([ascii(about).encode()])


@cache
def _kernels_hash() -> str:
    """A hash of the kernel templates, and of the code that fills them in."""
    paths = [*WGSL.glob("kernels/*.wgsl"), *WGSL.glob("lib/*.wgsl")]
    paths += Path(_kernels.__file__).parent.glob("*.py")
    return _hash(path.read_bytes() for path in sorted(paths, key=lambda path: path.parts[-2:]))


def _names_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return []


def _folders() -> list[Path]:
    return [root() / name for name in _names_in(root()) if re.fullmatch(_FOLDER_NAME, name)]


def _temporary(folder: Path) -> Path:
    return folder / f".{os.urandom(8).hex()}.partial"


def _keep_newest(paths: list[Path], count: int) -> None:
    # Another process may be removing the same paths.
    with suppress(OSError):
        if len(paths) > count:
            for path in sorted(paths, key=lambda path: path.lstat().st_mtime_ns)[:-count]:
                _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()

"""An import hook that makes `import onnxruntime` load gpuact's stand-in modules.

It also answers the importlib calls by which libraries check that onnxruntime is installed.
"""

import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import metadata
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from gpuact._onnx.replacement.modules import modules

_PACKAGE = "onnxruntime"
# The ONNX Runtime release whose interface gpuact follows. Libraries compare this number with the
# oldest version that they support.
_VERSION = "1.32.0"


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` load gpuact's classes, whether or not ONNX Runtime is installed.

    Call it before importing a library that is written for ONNX Runtime. The replacement lasts until
    the process ends.
    """
    if is_replaced():
        return
    if sys.modules.get(_PACKAGE):
        warnings.warn(
            "onnxruntime has been imported already, and the modules that imported it will keep "
            "using it. Call replace_onnxruntime() before importing them.",
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    # Import every submodule now. Libraries expect `onnxruntime.capi` and the like to be attributes
    # of their parent packages after a plain `import onnxruntime`.
    for name in finder.modules:
        importlib.import_module(name)


def is_replaced() -> bool:
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


class _Finder(metadata.DistributionFinder, Loader):
    def __init__(self) -> None:
        # If ONNX Runtime is installed, its pure Python tools such as onnxruntime.quantization stay
        # importable, and use gpuact's sessions. Its native code is never loaded, because that lives
        # in `capi`, which is replaced.
        installed = PathFinder.find_spec(_PACKAGE)
        self._tools = list((installed and installed.submodule_search_locations) or ())
        listed = next(iter(metadata.distributions(name=_PACKAGE)), None)
        self._distributions = [] if listed else [_Distribution()]
        self.modules = modules(listed.version if listed else _VERSION)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self.modules:
            return None
        is_package = any(name.startswith(f"{fullname}.") for name in self.modules)
        spec = ModuleSpec(fullname, self, origin=__file__, is_package=is_package)
        spec.has_location = True
        if fullname == _PACKAGE:
            spec.submodule_search_locations = list(self._tools)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> NoReturn:
            raise AttributeError(
                f"{module.__name__} has no {name!r} once gpuact has replaced it. "
                "docs/onnxruntime.md lists the names that gpuact provides."
            )

        vars(module).update(self.modules[module.__name__], __getattr__=missing)

    def find_distributions(self, context: Any = None) -> Iterable[metadata.Distribution]:
        context = context or self.Context()
        is_wanted = (context.name or _PACKAGE).lower() == _PACKAGE and context.path == sys.path
        return self._distributions if is_wanted else ()


class _Distribution(metadata.Distribution):
    """The package metadata that pip would have written if onnxruntime were installed."""

    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: {_VERSION}\n"
            "Summary: gpuact, in place of ONNX Runtime\n",
            "top_level.txt": _PACKAGE,
        }.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path

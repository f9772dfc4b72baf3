"""What a library that is written for the standard can ask about gpuact."""

from gpuact._api.array.data_types import Kind, isdtype
from gpuact._api.signature import public
from gpuact._core.dtypes import FLOAT16, FLOAT32, INT64, TENSOR_DTYPES, DType
from gpuact._runtime.device import Device, default_device, devices


class NamespaceInfo:
    """Every device has the same dtypes."""

    @public
    def capabilities(self) -> dict[str, bool | int]:
        # The limit is NumPy's, through which every tensor is read.
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    @public
    def default_device(self) -> Device:
        return default_device()

    @public
    def devices(self) -> list[Device]:
        return list(devices())

    @public
    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        return {"real floating": FLOAT32, "integral": INT64, "indexing": INT64}

    @public
    def dtypes(self, *, device: Device | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """float16 is left out, as the standard does not know it."""
        known = (dtype for dtype in TENSOR_DTYPES if dtype != FLOAT16)
        return {dtype.name: dtype for dtype in known if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The devices, dtypes and capabilities of gpuact as an array API namespace."""
    return NamespaceInfo()


__all__ = ["__array_namespace_info__"]

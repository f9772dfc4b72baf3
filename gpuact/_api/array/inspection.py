"""The standard's inspection API, through which libraries discover devices and dtypes."""

from gpuact._api.array.data_types import Kind, isdtype
from gpuact._api.signature import public
from gpuact._core.dtypes import FLOAT16, FLOAT32, INT64, TENSOR_DTYPES, DType
from gpuact._runtime.device import Device, default_device, devices


class NamespaceInfo:
    """Describes gpuact as an array API namespace.

    Every device supports the same dtypes, so the `device` arguments are ignored.
    """

    @public
    def capabilities(self) -> dict[str, bool | int]:
        # Tensors are read back as NumPy arrays, and NumPy 1 allows at most 32 dimensions.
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
        """Returns the supported dtypes by name, except float16, which is not in the standard."""
        known = (dtype for dtype in TENSOR_DTYPES if dtype != FLOAT16)
        return {dtype.name: dtype for dtype in known if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """Returns an object that lists gpuact's devices, dtypes and array API capabilities."""
    return NamespaceInfo()


__all__ = ["__array_namespace_info__"]

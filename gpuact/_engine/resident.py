"""The base of Tensor and OrtValue, which lets either be passed where the other is expected."""

from gpuact._core.view import View
from gpuact._engine.program import Handle
from gpuact._runtime.storage import Storage


class Resident:
    """An array on a device."""

    __slots__ = ("__weakref__", "_storage", "_view")

    def __init__(self, storage: Storage, view: View) -> None:
        self._storage = storage
        self._view = view

    def _real(self) -> Handle:
        """Returns the storage and view that hold the array's elements.

        Tensor overrides this, because a tensor that is being traced may have no elements yet.
        """
        return self._storage, self._view

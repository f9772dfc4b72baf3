"""What a Tensor and an OrtValue have in common, so that each side can take the other's."""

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
        """Where its elements are, for work that no trace records."""
        return self._storage, self._view

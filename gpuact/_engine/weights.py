"""A model's constants on a device: each is uploaded once, and shared by all of its plans."""

import weakref

from gpuact._core.view import View
from gpuact._ops.constant import Constant
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage, download, upload_constant


class Weights:
    def __init__(self, device: Device) -> None:
        self.device = device
        # Weak, because a constant that one plan made should go when that plan does.
        self._storages: weakref.WeakKeyDictionary[Constant, Storage] = weakref.WeakKeyDictionary()

    def storage_of(self, constant: Constant) -> Storage:
        if constant not in self._storages:
            array = constant.elements()
            storage = self._storages[constant] = upload_constant(array, self.device)
            if constant.is_weight:
                # This frees the host's copy. A shape that depends on a weight reads it back.
                whole = (storage, View.row_major(array.shape))
                constant.elements = lambda: download([whole])[0]
        return self._storages[constant]

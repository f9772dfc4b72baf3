"""A model's constants on a device: each is uploaded once, and shared by all of its plans."""

import weakref

from gpuact._ops.constant import Constant
from gpuact._ops.node import Node
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage, download, upload_constant


class Weights:
    def __init__(self, device: Device) -> None:
        self.device = device
        # The keys are weak, so a constant that only one plan uses is freed with that plan.
        self._storages: weakref.WeakKeyDictionary[Constant, Storage] = weakref.WeakKeyDictionary()

    def storage_of(self, node: Node) -> Storage:
        constant = node.op
        assert isinstance(constant, Constant)
        if constant not in self._storages:
            storage = upload_constant(constant.parts(), node.shape, node.dtype, self.device)
            self._storages[constant] = storage
            if constant.is_weight:
                # Free the host's copy. If the host needs the weight again, it downloads it.
                whole = (storage, node.value.view)
                constant.read_from(lambda: download([whole])[0])
        return self._storages[constant]

"""Tensors on buffers that another wgpu program made."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from gpuact._api.signature import public
from gpuact._api.tensor import Tensor
from gpuact._core.dtypes import as_dtype
from gpuact._core.errors import DTypeError
from gpuact._core.view import View
from gpuact._ops.indexing import as_shape
from gpuact._runtime.device import Device
from gpuact._runtime.sharing import wrap


@public
def from_buffer(
    buffer: Any,
    shape: int | Sequence[int],
    dtype: DTypeLike = "float32",
    device: Device | None = None,
) -> Tensor:
    """A row-major tensor on the start of a `wgpu.GPUBuffer`, with no copy.

    The buffer needs STORAGE usage. Outside `batch()`, an op on the tensor is submitted at once, so
    it is in program order with your own submits. `device` defaults to the one that made the buffer.

    >>> gpu = ga.default_device().wgpu
    >>> buffer = gpu.create_buffer_with_data(data=np.float32([-1, 2]), usage="STORAGE")
    >>> ga.relu(ga.from_buffer(buffer, (2,))).numpy()
    array([0., 2.], dtype=float32)
    """
    if device is not None and not isinstance(device, Device):
        raise DTypeError(
            f"from_buffer: device is {device!r}. Pass ga.Device.from_wgpu(device), or None."
        )
    sizes = as_shape("from_buffer", shape)
    return Tensor(wrap(buffer, as_dtype(dtype), math.prod(sizes), device), View.row_major(sizes))

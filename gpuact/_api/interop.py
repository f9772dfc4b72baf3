"""`ga.from_buffer`, which wraps a buffer from the user's own wgpu code as a tensor."""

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
    """Wraps a `wgpu.GPUBuffer` as a row-major tensor, without copying it.

    The tensor starts at the buffer's first byte, and the buffer needs STORAGE usage. `device`
    defaults to the device that made the buffer. Outside `batch()`, each op on the tensor is
    submitted at once, so gpuact's work and your own submits run in the order of your calls.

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

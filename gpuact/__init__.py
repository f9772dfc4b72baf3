"""Portable GPU inference through wgpu. Importing it opens no device.

>>> x = ga.tensor([-1.0, 0.5, 7.0])
>>> (ga.relu6(x) * 2).numpy()
array([ 0.,  1., 12.], dtype=float32)
"""

import builtins
import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from gpuact._api import activation_functions as _activation_functions
from gpuact._api.activation_functions import *  # noqa: F403
from gpuact._api.attention import scaled_dot_product_attention
from gpuact._api.autodiff import grad, value_and_grad, vjp
from gpuact._api.compile import compile
from gpuact._api.descriptor import Activation, activation, activations, define_activation
from gpuact._api.functions import (
    avg_pool2d,
    conv2d,
    embedding,
    geglu,
    glu,
    layer_norm,
    linear,
    log_softmax,
    matmul,
    max_pool2d,
    maximum,
    minimum,
    pow,
    prelu,
    rms_norm,
    softmax,
    swiglu,
    where,
)
from gpuact._api.interop import from_buffer
from gpuact._api.profile import profile
from gpuact._api.quantized import QuantizedTensor, quantize
from gpuact._api.tensor import Tensor, tensor
from gpuact._core.errors import GpuactError
from gpuact._runtime.control import batch, empty_cache, stats, synchronize
from gpuact._runtime.device import Device, default_device, devices

__version__ = "0.1.0"
__array_api_version__ = "2024.12"

__all__ = [
    "Activation",
    "Device",
    "GpuactError",
    "QuantizedTensor",
    "Tensor",
    "activation",
    "activations",
    "avg_pool2d",
    "batch",
    "compile",
    "conv2d",
    "default_device",
    "define_activation",
    "devices",
    "embedding",
    "empty_cache",
    "from_buffer",
    "geglu",
    "glu",
    "grad",
    "layer_norm",
    "linear",
    "log_softmax",
    "matmul",
    "max_pool2d",
    "maximum",
    "minimum",
    "pow",
    "prelu",
    "profile",
    "quantize",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
    "stats",
    "swiglu",
    "synchronize",
    "tensor",
    "value_and_grad",
    "vjp",
    "where",
]
__all__ += _activation_functions.__all__

if TYPE_CHECKING:
    from gpuact import onnx as onnx
    from gpuact import random as random
    from gpuact._api.array import *  # noqa: F403
    from gpuact._api.array.inspection import __array_namespace_info__ as __array_namespace_info__
else:
    # `ga.onnx`, `ga.random` and the array API are imported on first use: `onnx` needs an extra, and
    # the other two would slow `import gpuact`. `__all__` must list the array API's names, so it is
    # also built on first use.
    _LOADED = globals().pop("__all__")

    def __getattr__(name: str) -> object:
        if name in ("onnx", "random"):
            return importlib.import_module(f"gpuact.{name}")
        if not name.startswith("_") or name in ("__all__", "__array_namespace_info__"):
            _load_array_api()
        if name not in globals():
            raise AttributeError(f"module 'gpuact' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load_array_api()
        return sorted({*globals(), "onnx", "random"})

    def _load_array_api() -> None:
        package = importlib.import_module("gpuact._api.array")
        sections = [x for x in vars(package).values() if isinstance(x, ModuleType)]
        named = {name: getattr(x, name) for x in sections for name in getattr(x, "__all__", ())}
        # `from gpuact import *` must leave `sum`, `max` and the like to Python.
        listed = [name for name in named if not (hasattr(builtins, name) or name.startswith("_"))]
        globals().update(named, __all__=[*_LOADED, *listed])

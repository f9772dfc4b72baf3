"""Portable GPU inference through wgpu. Importing it opens no device.

>>> x = ga.tensor([-1.0, 0.5, 7.0])
>>> (ga.relu6(x) * 2).numpy()
array([ 0.,  1., 12.], dtype=float32)
"""

import importlib
from typing import TYPE_CHECKING

from gpuact._api import activation_functions as _activation_functions
from gpuact._api.activation_functions import *  # noqa: F403
from gpuact._api.attention import scaled_dot_product_attention
from gpuact._api.autodiff import grad, vjp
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
from gpuact._api.quantized import QuantizedTensor, quantize
from gpuact._api.tensor import Tensor, tensor
from gpuact._core.errors import GpuactError
from gpuact._runtime.control import batch, empty_cache, stats, synchronize
from gpuact._runtime.device import Device, default_device, devices

__version__ = "0.1.0"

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
    "quantize",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
    "stats",
    "swiglu",
    "synchronize",
    "tensor",
    "vjp",
    "where",
]
__all__ += _activation_functions.__all__

if TYPE_CHECKING:
    from gpuact import onnx as onnx
else:

    def __getattr__(name: str) -> object:
        # On first use, as it needs an extra and is slow to import.
        if name in ("onnx", "random"):
            return importlib.import_module(f"gpuact.{name}")
        array = importlib.import_module("gpuact._api.array")
        if name in array.__all__:
            return getattr(array, name)
        raise AttributeError(f"module 'gpuact' has no attribute {name!r}")

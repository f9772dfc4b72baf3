"""The contents of the stand-in modules: gpuact's objects under ONNX Runtime's names."""

from enum import IntEnum
from typing import Any

from gpuact._core.errors import DeviceError, GpuactError, UnsupportedError
from gpuact._onnx import options, providers
from gpuact._onnx.backend import Backend
from gpuact._onnx.binding import IOBinding, OrtValue
from gpuact._onnx.edits import set_seed
from gpuact._onnx.errors import FeedError, ModelError, ModelNotFoundError, StoppedError
from gpuact._onnx.model import ModelMetadata
from gpuact._onnx.ports import NodeArg
from gpuact._onnx.session import InferenceSession


def set_default_logger_severity(level: int) -> None:
    """Has no effect. gpuact logs through Python's `logging`, under the name "gpuact"."""


def set_default_logger_verbosity(level: int) -> None:
    """Has no effect."""


def _accept(*args: object, **kwargs: object) -> None:
    """Has no effect. Replaces ONNX Runtime's library, thread, allocator and telemetry settings."""


class _Accepted:
    """Replaces the classes that configure ONNX Runtime's allocators. It ignores its arguments."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


_UNDER_OWN_NAMES: tuple[Any, ...] = (
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtAllocatorType,
    OrtExecutionProviderDevicePolicy,
    OrtMemType,
    OrtValue,
    options.ExecutionMode,
    options.ExecutionOrder,
    options.GraphOptimizationLevel,
    options.RunOptions,
    options.SessionOptions,
    providers.get_available_providers,
    providers.get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
_WITHOUT_EFFECT = (
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_global_thread_pool_sizes",
    "unregister_execution_provider_library",
)
# ONNX Runtime's exceptions, each mapped to the class that gpuact raises for the same fault. A
# library's `except` clauses then still catch them.
_ERRORS = {
    "DeviceReset": DeviceError,
    "EngineError": DeviceError,
    "EPFail": DeviceError,
    "Fail": GpuactError,
    "InvalidArgument": FeedError,
    "InvalidGraph": ModelError,
    "InvalidProtobuf": ModelError,
    "ModelLoadCanceled": StoppedError,
    "ModelLoaded": ModelError,
    "ModelRequiresCompilation": UnsupportedError,
    "NoModel": ModelNotFoundError,
    "NoSuchFile": ModelNotFoundError,
    "NotFound": ModelNotFoundError,
    "NotImplemented": UnsupportedError,
    "RuntimeException": GpuactError,
}


def modules(version: str) -> dict[str, dict[str, Any]]:
    """Returns each stand-in module's attributes. `version` is the version that they report."""
    names = {x.__name__: x for x in _UNDER_OWN_NAMES} | dict.fromkeys(_WITHOUT_EFFECT, _accept)
    names |= {
        "OrtArenaCfg": _Accepted,
        "OrtMemoryInfo": _Accepted,
        "SessionIOBinding": IOBinding,
        "get_all_providers": providers.get_available_providers,
        "get_build_info": lambda: f"gpuact, in place of ONNX Runtime {version}",
        "get_ep_devices": list,
        "get_version_string": lambda: version,
        "has_collective_ops": lambda: False,
    }
    about = {"__version__": version, "version": version, "package_name": "onnxruntime"}
    return {
        "onnxruntime": names | about | {"cuda_version": ""},
        "onnxruntime.capi": {},
        "onnxruntime.capi.build_and_package_info": about,
        "onnxruntime.capi._pybind_state": names | _ERRORS,
        "onnxruntime.capi.onnxruntime_pybind11_state": names | _ERRORS,
        "onnxruntime.capi.onnxruntime_inference_collection": names | {"Session": InferenceSession},
        "onnxruntime.backend": {
            "is_compatible": Backend.is_compatible,
            "prepare": Backend.prepare,
            "run": Backend.run_model,
            "supports_device": Backend.supports_device,
        },
    }

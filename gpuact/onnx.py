"""Run ONNX models: `InferenceSession("model.onnx").run(None, {"input": batch})`."""

from gpuact._core.errors import GpuactError as _GpuactError


class _MissingExtraError(_GpuactError, ImportError):
    pass


try:
    from gpuact._onnx.backend import Backend
    from gpuact._onnx.binding import IOBinding, OrtValue
    from gpuact._onnx.edits import set_seed
    from gpuact._onnx.language.model import LanguageModel
    from gpuact._onnx.options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
    )
    from gpuact._onnx.providers import get_available_providers, get_device
    from gpuact._onnx.replacement.finder import replace_onnxruntime
    from gpuact._onnx.replacement.modules import (
        set_default_logger_severity,
        set_default_logger_verbosity,
    )
    from gpuact._onnx.session import InferenceSession
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("onnx", "google"):
        raise
    raise _MissingExtraError(
        "Running ONNX models needs the onnx extra: pip install 'gpuact[onnx]'"
    ) from None

__all__ = [
    "Backend",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LanguageModel",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

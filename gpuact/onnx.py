"""Run ONNX models: `InferenceSession("model.onnx").run(None, {"input": batch})`."""

from gpuact._core.errors import GpuactError as _GpuactError


class _MissingExtraError(_GpuactError, ImportError):
    pass


try:
    from gpuact._onnx.backend import Backend
    from gpuact._onnx.binding import IOBinding, OrtValue
    from gpuact._onnx.language.model import LanguageModel
    from gpuact._onnx.session import InferenceSession
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("onnx", "google"):
        raise
    raise _MissingExtraError("ONNX models need an extra: pip install 'gpuact[onnx]'") from None

__all__ = ["Backend", "IOBinding", "InferenceSession", "LanguageModel", "OrtValue"]

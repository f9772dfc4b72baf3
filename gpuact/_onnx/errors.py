"""What can be wrong with a model, or with its feeds."""

from gpuact._core.errors import GpuactError


class ModelError(GpuactError, ValueError):
    """A file that is no valid ONNX model."""


class ModelNotFoundError(GpuactError, FileNotFoundError):
    """A model, or a file of its weights, that cannot be read."""


class UnsupportedError(GpuactError, NotImplementedError):
    """Valid ONNX that gpuact does not run."""


class FeedError(GpuactError, ValueError, TypeError):
    """Inputs or output names that do not fit the model."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ModelError(complaint)

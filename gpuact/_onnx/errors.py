"""What can be wrong with a model, or with its feeds."""

from gpuact._core.errors import GpuactError

# The layers below raise this one too, so the core defines it.
from gpuact._core.errors import UnsupportedError as UnsupportedError


class ModelError(GpuactError, ValueError):
    """A file that is no valid ONNX model."""


class ModelNotFoundError(GpuactError, FileNotFoundError):
    """A model, or a file of its weights, that cannot be read."""


class FeedError(GpuactError, ValueError, TypeError):
    """Inputs or output names that do not fit the model."""


class StoppedError(GpuactError, RuntimeError):
    """A run that its caller has asked to end."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ModelError(complaint)

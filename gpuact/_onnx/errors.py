"""The errors that loading or running a model can raise."""

from collections.abc import Sequence

from gpuact._core.errors import GpuactError

# Defined in `_core` because the lower layers raise it too.
from gpuact._core.errors import UnsupportedError as UnsupportedError

_MAX_LISTED = 8


class ModelError(GpuactError, ValueError):
    """The model is not valid ONNX, or one of its nodes does not fit its inputs."""


class ModelNotFoundError(GpuactError, FileNotFoundError):
    """The model's file, or a file of its weights, cannot be read."""


class FeedError(GpuactError, ValueError, TypeError):
    """The inputs or output names that were passed do not fit the model."""


class StoppedError(GpuactError, RuntimeError):
    """The run was stopped through `RunOptions.terminate`."""


def require(condition: object, complaint: str) -> None:
    """Raises `ModelError(complaint)` unless `condition` is true.

    A complaint about a node calls the node "it". The parser or the builder that catches the error
    puts the node's name in front.
    """
    if not condition:
        raise ModelError(complaint)


def short_list(items: Sequence[object]) -> str:
    """Formats a list for an error message: its first few items, and a count of the others."""
    shown, others = list(items[:_MAX_LISTED]), len(items) - _MAX_LISTED
    return f"{shown} and {others:,} more" if others > 0 else str(shown)

"""Our errors. Each also derives from the built-in one that users would catch."""

import difflib
from collections.abc import Iterable


class GpuactError(Exception):
    """The base of every error that gpuact raises."""


class ShapeError(GpuactError, ValueError):
    """Shapes that do not fit the op, or each other."""


class IndexingError(GpuactError, IndexError, ValueError):
    """An axis or an index that the tensor does not have."""


class DTypeError(GpuactError, TypeError, ValueError):
    """A dtype or a Python type that the op does not take."""


class ParameterError(GpuactError, ValueError, TypeError):
    """An unknown name, or a parameter outside its domain."""


class LimitError(GpuactError, ValueError, MemoryError):
    """Work past a limit of the device, or of gpuact."""


class UnsupportedError(GpuactError, NotImplementedError):
    """Something valid, such as an ONNX operator or a form of one, that gpuact does not run."""


class OutOfMemoryError(GpuactError, MemoryError):
    """An allocation that failed even after the pool was emptied."""


class DeviceError(GpuactError, RuntimeError):
    """No adapter, a lost device, or work that the device refused."""


class DeviceMismatchError(GpuactError, ValueError):
    """Tensors of two devices in one op."""


class ShaderError(GpuactError, ValueError):
    """WGSL that does not compile."""


class TraceError(GpuactError, TypeError, RuntimeError):
    """Something that a function cannot do while `ga.compile` or `ga.grad` is tracing it."""


class ExportError(GpuactError, BufferError):
    """Memory that cannot be shared with another library in the way that it asks."""


class GradientError(GpuactError, ValueError):
    """A gradient that does not exist, or that cannot be computed from what was given."""


class FileError(GpuactError, ValueError):
    """A file that cannot be written, or that does not hold what it should."""


def out_of_range(index: int, size: int, context: str = "") -> IndexingError:
    advice = f"Use one from {-size} to {size - 1}." if size else "It is empty."
    return IndexingError(
        f"Index {index} is out of range for an axis of size {size}. {advice}{context}"
    )


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence that suggests the known name nearest to `name`, or nothing if none is near."""
    nearest = difflib.get_close_matches(str(name).lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""

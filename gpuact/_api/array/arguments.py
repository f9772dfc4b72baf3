"""Arguments that the functions over axes have in common."""

from typing import Any

from gpuact._api.tensor import Tensor, TensorLike, tensor
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops.indexing import resolve_axes


def as_tensor(x: TensorLike, like: Any = None) -> Tensor:
    """An array or a list goes to the device of `like`, if that is a tensor."""
    if isinstance(x, Tensor):
        return x
    return tensor(x, device=like.device if isinstance(like, Tensor) else None)


def as_flag(label: str, name: str, value: Any) -> bool:
    if isinstance(value, Tensor) or getattr(value, "ndim", 0) or value not in (True, False):
        raise ParameterError(f"{label}: {name} must be True or False, not {value!r}.")
    return bool(value)


def reduced_axes(label: str, x: Tensor, axis: Any, keepdims: Any) -> tuple[Shape, bool]:
    return resolve_axes(label, axis, x.shape), as_flag(label, "keepdims", keepdims)


def require_elements(label: str, x: Tensor, axes: Shape) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"{label}: an empty axis of shape {x.shape} has none. Check sizes first.")

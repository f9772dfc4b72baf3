"""Range checks for the integer tensors and arrays that are used as indices."""

from typing import Any

import numpy as np

from gpuact._api.dispatch import write
from gpuact._api.trace import active
from gpuact._core.dtypes import Array
from gpuact._core.errors import IndexingError, out_of_range
from gpuact._engine.program import Handle
from gpuact._ops import subscript
from gpuact._runtime.index_report import IndexReport


def as_index_array(item: Any) -> Array:
    try:
        array = np.asarray(item)
    except (ValueError, TypeError) as error:
        raise IndexingError(f"Cannot index with this {type(item).__name__}: {error}") from None
    # NumPy gives an empty list or range the dtype float64, which is not valid as an index.
    return array if array.size or isinstance(item, np.ndarray) else array.astype(np.int64)


def host_indices(item: Any, length: int) -> Array:
    """Converts a list or an array of indices to int64, and raises if any is out of range.

    The check runs on the host at the call, so a bad index cannot leave a tensor partly written.
    """
    array = as_index_array(item)
    _require_integers(array.dtype)
    for index in (array.min(), array.max()) if array.size else ():
        if not -length <= int(index) < length:
            raise out_of_range(int(index), length)
    return array.astype(np.int64)


def _require_integers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "iu":
        raise IndexingError(f"Cannot index with {dtype} values. Use integers and slices.")


def check_on_device(index: Handle, length: int) -> None:
    """Queues a range check of `index`. If it fails, the next readback raises the error."""
    _require_integers(index[0].dtype)
    trace = active.trace
    if trace is not None:
        checked = (trace.value_of(*index), length)
        if checked in trace.checked:
            return
        trace.checked.add(checked)
    write(
        subscript.report_out_of_range, IndexReport.of(index[0].device).handle, (index,), (length,)
    )

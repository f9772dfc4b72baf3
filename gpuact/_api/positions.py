"""Finds the nonzero elements of a tensor, for `ga.nonzero`, masks and the `unique` functions.

The size of the result depends on the data, so the host must wait for the count and read it back.
"""

from gpuact._api.dispatch import dispatch, read
from gpuact._api.trace import active
from gpuact._core.dtypes import INT64
from gpuact._core.errors import TraceError
from gpuact._core.view import row_major_strides
from gpuact._engine.program import Handle
from gpuact._ops.node import Value, reshape
from gpuact._ops.pointwise import apply, cast
from gpuact._ops.select import compact
from gpuact._ops.statistics import count_nonzero

_KEEP_THE_SHAPE = "Keep the shape with ga.where(mask, x, 0), or select outside the function."


def read_size(label: str, count: Handle, advice: str) -> int:
    """Waits for `count`, a tensor of one integer, and returns its value.

    Under `ga.compile` the value is not known, so this raises an error that ends with `advice`.
    """
    trace, storage = active.trace, count[0]
    if trace and not trace.concrete and (trace.is_symbolic(storage) or storage in trace.arguments):
        raise TraceError(
            f"{label}: the result's size depends on the data, and ga.compile needs every size "
            f"when it traces a function. {advice}"
        )
    return int(read([count])[0].item())


def flat_positions(label: str, x: Handle, advice: str = _KEEP_THE_SHAPE) -> Handle:
    """Returns the row-major positions of the nonzero elements of `x`, in order, as int32."""
    device, axes = x[0].device, tuple(range(len(x[1].shape)))
    count = read_size(label, dispatch(device, count_nonzero, (x,), (axes, False)), advice)
    # Compute a result of the largest possible size, and then slice it. The program does not depend
    # on the count, so it is reused for any data.
    storage, view = dispatch(device, _compacted, (x,))
    return storage, view.narrow(0, 0, count)


def positions(label: str, x: Handle) -> list[Handle]:
    """Returns the indices of the nonzero elements of `x`, as one int64 vector for each axis.

    A 0-d tensor is treated as a vector of length 1.
    """
    flat, shape = flat_positions(label, x), x[1].shape or (1,)
    steps = zip(row_major_strides(shape), (None, *shape[1:]))
    return [dispatch(x[0].device, _coordinate, (flat,), options) for options in steps]


def _compacted(x: Value) -> Value:
    return compact(reshape(x, (x.size,)))[0]


def _coordinate(flat: Value, stride: int, size: int | None) -> Value:
    """Converts flat positions to indices along one axis. `size` is None for the first axis."""
    steps = cast(flat, INT64) if stride == 1 else apply("divide", flat, stride, dtype=INT64)
    return steps if size is None else apply("fmod", steps, size)

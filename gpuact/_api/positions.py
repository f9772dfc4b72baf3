"""Where a tensor is not zero. The host must read how many such places there are."""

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
    """Waits for `count`, one integer. `advice` is a sentence on what to do under `ga.compile`."""
    trace, storage = active.trace, count[0]
    if trace and not trace.concrete and (trace.is_symbolic(storage) or storage in trace.arguments):
        raise TraceError(
            f"{label}: the result's size depends on the data, and ga.compile needs every size "
            f"when it traces a function. {advice}"
        )
    return int(read([count])[0].item())


def flat_positions(label: str, x: Handle, advice: str = _KEEP_THE_SHAPE) -> Handle:
    """As int32, in row-major order."""
    device, axes = x[0].device, tuple(range(len(x[1].shape)))
    count = read_size(label, dispatch(device, count_nonzero, (x,), (axes, False)), advice)
    # The count is no part of this plan, which therefore serves any data.
    storage, view = dispatch(device, _compacted, (x,))
    return storage, view.narrow(0, 0, count)


def positions(label: str, x: Handle) -> list[Handle]:
    """As int64 indices for each axis. A 0-d tensor counts as having one."""
    flat, shape = flat_positions(label, x), x[1].shape or (1,)
    steps = zip(row_major_strides(shape), (None, *shape[1:]))
    return [dispatch(x[0].device, _coordinate, (flat,), options) for options in steps]


def _compacted(x: Value) -> Value:
    return compact(reshape(x, (x.size,)))[0]


def _coordinate(flat: Value, stride: int, size: int | None) -> Value:
    """With no `size`, the axis is the first."""
    steps = cast(flat, INT64) if stride == 1 else apply("divide", flat, stride, dtype=INT64)
    return steps if size is None else apply("fmod", steps, size)

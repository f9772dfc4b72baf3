"""Results whose size depends on the data. The host must read that size, which a replay cannot."""

from gpuact._api.tensor import Tensor
from gpuact._api.trace import active
from gpuact._core.errors import TraceError


def read_size(label: str, count: Tensor, advice: str) -> int:
    """Waits for `count`, one integer. `advice` is a sentence on what to do under `ga.compile`."""
    trace, storage = active.trace, count._storage
    if trace and not trace.concrete and (trace.is_symbolic(storage) or storage in trace.arguments):
        raise TraceError(
            f"{label}: the result's size depends on the data, and ga.compile needs every size "
            f"when it traces a function. {advice}"
        )
    return int(count.item())

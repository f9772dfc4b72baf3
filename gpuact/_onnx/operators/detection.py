"""The operators that end a detector: top-k, suppression, and pooling over regions."""

from gpuact._onnx.operators.site import Site, operator
from gpuact._ops.node import Value
from gpuact._ops.sort import top_k


@operator("TopK")
def top_k_(site: Site, x: Value, k: Value | None = None) -> tuple[Value, Value]:
    return top_k(x, site.number(k, site.get("k")), site.axis(x), bool(site.get("largest", 1)))

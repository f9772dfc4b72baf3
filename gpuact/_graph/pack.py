"""Repacks a model's large float matrices into the panel layout that `_ops/packed.py` describes.

A workgroup then reads one contiguous range of memory, in whole vec4s, however the exporter stored
the matrix. Quantised weights and a language model's weights are already packed at load.
"""

from collections import Counter
from collections.abc import Sequence

from gpuact._core.dtypes import is_float, stored_bytes
from gpuact._core.limits import MAX_DEPTH
from gpuact._graph.order import nodes_behind
from gpuact._graph.rewrite import rewrite
from gpuact._ops.constant import is_constant
from gpuact._ops.matmul import MatMul, transposed
from gpuact._ops.node import Node, Value
from gpuact._ops.packed import MAX_PIECE_BYTES, PANEL, Packing, product_in_panels

# A weight with fewer elements stays in the cache in any layout, so packing it gains nothing.
_LEAST_ELEMENTS = 2**16


def pack_constant_weights(outputs: Sequence[Value]) -> list[Value]:
    # Skip a weight that is also read through another view, such as a tied embedding. Packing it
    # would put two copies on the device.
    views = {x for node in nodes_behind(outputs) for x in node.inputs if is_constant(x.node)}
    ways = Counter(x.node for x in views)

    def packed(node: Node) -> Value | None:
        if node.op != MatMul() or len(node.shape) != 2:
            return None
        x, weight = node.inputs
        if ways[weight.node] != 1 or not _is_worth_packing(weight):
            return None
        return product_in_panels(x, transposed(weight))

    return rewrite(outputs, packed) if any(map(_is_worth_packing, views)) else list(outputs)


def _is_worth_packing(weight: Value) -> bool:
    if weight.ndim != 2 or weight.size < _LEAST_ELEMENTS or not is_float(weight.dtype):
        return False
    depth, columns = weight.shape
    fits = stored_bytes(weight.dtype, depth * (columns + PANEL)) <= MAX_PIECE_BYTES
    needs_little_padding = depth % Packing().block_size == 0 and columns >= 8 * PANEL
    is_whole = weight.view.covers(weight.node.size)
    return fits and needs_little_padding and is_whole and depth <= MAX_DEPTH

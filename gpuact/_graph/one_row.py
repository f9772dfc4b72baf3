"""Fuses the RMS norm before a one-row matrix product, and the gate after it, into its kernel.

The gate is activation(a) * b, as in SwiGLU. A language model runs these ops for each token. The
norm and the gate are so small that a dispatch costs more than their arithmetic.

The fused kernel divides the finished sums by the row's root mean square, instead of the row itself.
That adds no overflow: a row that overflows the sums would also overflow the norm's squares.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuact._core.dtypes import FLOAT32
from gpuact._graph.rewrite import rewrite
from gpuact._ops.node import Copy, Kind, Node, Value, make, reshape
from gpuact._ops.normalize import Standardize
from gpuact._ops.packed import PackedProduct, RowProduct
from gpuact._ops.pointwise import Activate, Call

# Every invocation computes the norm for itself. Past this many weights there are so many
# invocations that a separate dispatch for the norm is cheaper.
_MAX_WEIGHTS_WITH_A_NORM = 2**24


def fuse_one_row_products(outputs: Sequence[Value]) -> list[Value]:
    return rewrite(outputs, lambda node: _with_norm(node) or _with_gate(node))


def _with_norm(node: Node) -> Value | None:
    if type(node.op) is not PackedProduct or node.shape[0] != 1:
        return None
    row, *piece = node.inputs
    scaled = _node_of(row)
    if scaled is None or row.size * node.size > _MAX_WEIGHTS_WITH_A_NORM:
        return None
    for normalised, gain in _factors(scaled):
        norm = _node_of(normalised)
        if norm and isinstance(op := norm.op, Standardize) and not op.centred:
            is_in_memory = gain.node.op.kind is Kind.BUFFER and gain.view.is_contiguous
            if op.length == row.size and is_in_memory and gain.view.offset % 4 == 0:
                inputs = (reshape(norm.inputs[0], row.shape), *piece, gain)
                return make(RowProduct(node.op.packing, op.eps), inputs, node.shape, FLOAT32)
    return None


def _with_gate(node: Node) -> Value | None:
    """Matches activation(a) * b, where a and b are two ranges of one product's columns."""
    for activated, gated in _factors(node):
        gate = _node_of(activated)
        if not (gate and isinstance(gate.op, Activate) and gate.dtype == node.dtype == FLOAT32):
            continue
        parts = [_uncopied(x) for x in (gate.inputs[0], gated)]
        product, op = parts[0].node, parts[0].node.op
        if not isinstance(op, PackedProduct) or product.shape != (1, product.size):
            continue
        fused = op if isinstance(op, RowProduct) else RowProduct(op.packing)
        # The kernel reads four columns at a time, from a multiple of four.
        are_runs = all(x.view.is_contiguous and x.view.offset % 4 == 0 for x in parts)
        if are_runs and parts[1].node is product and not fused.gate and not gate.op.source:
            columns = (parts[0].view.offset, parts[1].view.offset)
            fused = replace(fused, gate=gate.op, columns=columns)
            return make(fused, product.inputs, (1, node.size), FLOAT32)
    return None


def _factors(node: Node) -> list[tuple[Value, ...]]:
    """If the node is a multiplication, its operands in both orders."""
    is_product = isinstance(node.op, Call) and node.op.name == "multiply"
    return [node.inputs, node.inputs[::-1]] if is_product else []


def _node_of(x: Value) -> Node | None:
    """The node behind `x`, if `x` is all of that node in its own order. Otherwise None."""
    x = _uncopied(x)
    return x.node if x.view.is_contiguous and x.size == x.node.size else None


def _uncopied(x: Value) -> Value:
    """Skips copies that keep the dtype. `widen` leaves them where a float16 model had casts."""
    while isinstance(x.node.op, Copy) and (source := x.node.inputs[0]).dtype == x.dtype:
        view = x.view.through(source.view)
        if view is None:
            break
        x = Value(source.node, view)
    return x

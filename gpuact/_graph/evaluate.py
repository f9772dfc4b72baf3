"""Evaluates shape arithmetic and constants on the host, with each op's NumPy version."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from gpuact._core.dtypes import Array
from gpuact._graph.order import nodes_behind
from gpuact._ops.constant import Constant, check_fits_host
from gpuact._ops.movement import Write
from gpuact._ops.node import Input, Node, Value


def evaluate(value: Value, feed: Callable[[Node], Array] | None = None) -> Array:
    """Computes `value` with NumPy. `feed` returns the array for each graph input."""
    arrays: dict[Node, Array] = {}
    order = nodes_behind([value])
    readers = Counter(x.node for node in order for x in node.inputs)
    with np.errstate(all="ignore"):
        for node in order:
            if not isinstance(node.op, Constant):
                check_fits_host(max([node.size, *(x.size for x in node.inputs)]))
            inputs = [x.view.of(arrays[x.node]) for x in node.inputs]
            if isinstance(node.op, Write):
                # A write changes its array in place. That is safe only if the array comes from
                # another write and has no other reader, as in a concatenation. Otherwise copy it.
                base = node.inputs[0].node
                if readers[base] > 1 or not isinstance(base.op, Write):
                    inputs[0] = inputs[0].copy()
            is_fed = type(node.op) is Input
            result = feed(node) if feed and is_fed else node.op.on_host(node, *inputs)
            arrays[node] = np.ascontiguousarray(result).astype(node.dtype, copy=False)
    check_fits_host(value.size)
    return value.view.of(arrays[value.node])

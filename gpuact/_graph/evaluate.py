"""Evaluates shape arithmetic and constants on the host, with each op's own NumPy twin."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from gpuact._core.dtypes import Array
from gpuact._graph.order import nodes_behind
from gpuact._ops.constant import Constant, check_fits_host
from gpuact._ops.movement import Write
from gpuact._ops.node import Input, Node, Value


def evaluate(value: Value, feed: Callable[[Node], Array] | None = None) -> Array:
    """`feed` gives the array of an input, for a value that depends on one."""
    arrays: dict[Node, Array] = {}
    order = nodes_behind([value])
    readers = Counter(x.node for node in order for x in node.inputs)
    with np.errstate(all="ignore"):
        for node in order:
            if not isinstance(node.op, Constant):
                check_fits_host(max([node.size, *(x.size for x in node.inputs)]))
            inputs = [x.view.of(arrays[x.node]) for x in node.inputs]
            if isinstance(node.op, Write):
                # Only a chain of writes, such as a concatenation, shares one array.
                base = node.inputs[0].node
                if readers[base] > 1 or not isinstance(base.op, Write):
                    inputs[0] = inputs[0].copy()
            is_fed = type(node.op) is Input
            result = feed(node) if feed and is_fed else node.op.on_host(node, *inputs)
            arrays[node] = np.ascontiguousarray(result).astype(node.dtype, copy=False)
    check_fits_host(value.size)
    return value.view.of(arrays[value.node])

"""Evaluates shape arithmetic and constants on the host, with each op's own NumPy twin."""

from collections.abc import Callable

import numpy as np

from gpuact._core.dtypes import Array
from gpuact._graph.order import nodes_behind
from gpuact._ops.constant import Constant, check_fits_host
from gpuact._ops.node import Input, Node, Value


def evaluate(value: Value, feed: Callable[[Node], Array] | None = None) -> Array:
    """`feed` gives the array of an input, for a value that depends on one."""
    arrays: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in nodes_behind([value]):
            if not isinstance(node.op, Constant):
                check_fits_host(max([node.size, *(x.size for x in node.inputs)]))
            inputs = [x.view.of(arrays[x.node]) for x in node.inputs]
            is_fed = type(node.op) is Input
            result = feed(node) if feed and is_fed else node.op.on_host(node, *inputs)
            arrays[node] = np.ascontiguousarray(result).astype(node.dtype, copy=False)
    check_fits_host(value.size)
    return value.view.of(arrays[value.node])

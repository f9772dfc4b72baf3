"""Operators that write elements by index."""

import math

import numpy as np

from gpuact._core.dtypes import BOOL
from gpuact._onnx.errors import require
from gpuact._onnx.operators.gathers import flat_indices
from gpuact._onnx.operators.site import Site, operator
from gpuact._ops.node import Value, reshape
from gpuact._ops.scatter import scatter_along

_COMBINE = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "mean",
}


def _scattered(site: Site, x: Value, indices: Value, axis: int, updates: Value) -> Value:
    combine = _COMBINE[site.choice("reduction", *_COMBINE)]
    require(combine != "mean" or x.dtype != BOOL, "bool has no mean.")
    require(x.shape[axis] or not indices.size, f"no index fits the empty shape {x.shape}.")
    # An assignment to a slice is exported with constant indices, which need no search for repeats.
    are_distinct = False
    if combine is None and x.size and (known := site.knowledge.peek(indices)) is not None:
        are_distinct = bool(np.diff(np.sort(known % x.shape[axis], axis), axis=axis).all())
    return scatter_along(x, indices, axis, updates, combine, are_distinct)


@operator("Scatter", "ScatterElements")
def scatter_elements(site: Site, x: Value, indices: Value, updates: Value) -> Value:
    axis = site.axis(x)
    require(
        indices.shape == updates.shape and indices.ndim == x.ndim,
        f"indices {indices.shape} and updates {updates.shape} need one shape, of rank {x.ndim}.",
    )
    fits = all(a == axis or indices.shape[a] <= size for a, size in enumerate(x.shape))
    require(fits, f"indices {indices.shape} reach past shape {x.shape}.")
    site.check_indices(indices, x.shape[axis])
    return _scattered(site, x, indices, axis, updates)


@operator("ScatterND")
def scatter_nd(site: Site, x: Value, indices: Value, updates: Value) -> Value:
    require(indices.ndim, "indices need a last axis, for the coordinates.")
    indexed, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    wanted = indices.shape[:-1] + rest
    require(updates.shape == wanted, f"updates have shape {updates.shape}, and must have {wanted}.")
    flat, width = flat_indices(site, indices, indexed), math.prod(rest)
    rows = reshape(x, (math.prod(indexed), width))
    updates = reshape(updates, (flat.size, width))
    return reshape(_scattered(site, rows, reshape(flat, (flat.size, 1)), 0, updates), x.shape)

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
    require(combine != "mean" or x.dtype != BOOL, "the reduction 'mean' is not defined for bool.")
    require(
        x.shape[axis] or not indices.size,
        f"its data has shape {x.shape}, so every index is out of range.",
    )
    # Exporters write an assignment to a slice as a scatter with constant indices. If the host finds
    # them all distinct, the device does not have to resolve duplicates.
    are_distinct = False
    if combine is None and x.size and (known := site.knowledge.peek(indices)) is not None:
        are_distinct = bool(np.diff(np.sort(known % x.shape[axis], axis), axis=axis).all())
    return scatter_along(x, indices, axis, updates, combine, are_distinct)


@operator("Scatter", "ScatterElements")
def scatter_elements(site: Site, x: Value, indices: Value, updates: Value) -> Value:
    axis = site.axis(x)
    require(
        indices.shape == updates.shape and indices.ndim == x.ndim,
        f"indices {indices.shape} and updates {updates.shape} must have the same shape, with the "
        f"data's rank of {x.ndim}.",
    )
    fits = all(a == axis or indices.shape[a] <= size for a, size in enumerate(x.shape))
    require(
        fits,
        f"indices of shape {indices.shape} may be larger than the data, of shape {x.shape}, only "
        f"along axis {axis}.",
    )
    site.check_indices(indices, x.shape[axis])
    return _scattered(site, x, indices, axis, updates)


@operator("ScatterND")
def scatter_nd(site: Site, x: Value, indices: Value, updates: Value) -> Value:
    require(
        indices.ndim, "its indices are a scalar, but need a last axis that holds the coordinates."
    )
    indexed, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    wanted = indices.shape[:-1] + rest
    require(updates.shape == wanted, f"updates have shape {updates.shape}, and must have {wanted}.")
    flat, width = flat_indices(site, indices, indexed), math.prod(rest)
    rows = reshape(x, (math.prod(indexed), width))
    updates = reshape(updates, (flat.size, width))
    return reshape(_scattered(site, rows, reshape(flat, (flat.size, 1)), 0, updates), x.shape)

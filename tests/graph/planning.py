"""Plans for ordinary gpuact code, made with no adapter."""

import math

import numpy as np

from gpuact import Tensor
from gpuact._api.trace import Trace, tracing
from gpuact._api.tree import flatten
from gpuact._core.launch import Capabilities
from gpuact._core.view import View
from gpuact._engine.plan import make_plan
from gpuact._runtime.storage import Storage

_NO_DEVICE = object()


def traced(function, *specs):
    """Traces `function`, and returns its graph's inputs, outputs and in-place updates.

    Each spec describes one argument. It is an array, or the shape of a float32 tensor.
    """
    trace, arguments, results = Trace(None, concrete=False), [], []
    for spec in specs:
        shape, dtype = (spec, np.dtype("f4")) if type(spec) is tuple else (spec.shape, spec.dtype)
        storage = trace.argument(Storage(_NO_DEVICE, dtype, math.prod(shape), None))
        arguments.append(Tensor(storage, View.row_major(shape)))
    with tracing(trace):
        flatten(function(*arguments), results)
    outputs = [trace.value_of(x._storage, x._view) for x in results if x is not None]
    return list(trace.sources), outputs, list(trace.writes().values())


def plan_of(function, *specs, **capabilities):
    inputs, outputs, updates = traced(function, *specs)
    return make_plan(inputs, outputs, Capabilities(**capabilities), updates)

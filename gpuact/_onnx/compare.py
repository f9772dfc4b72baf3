"""Finds the first node whose result differs from a CPU reference, for `gpuact run --compare`."""

import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from gpuact._core.dtypes import Array, is_float, is_half
from gpuact._core.errors import GpuactError
from gpuact._onnx.parse import in_running_order
from gpuact._onnx.ports import FLOAT64
from gpuact._onnx.replacement.finder import is_replaced
from gpuact._onnx.session import InferenceSession

# The error that is allowed, as a fraction of the largest magnitude in the expected tensor.
TOLERANCE = 1e-4
_FLOAT16_TOLERANCE = 1e-2


class NoReferenceError(GpuactError, RuntimeError):
    """The CPU reference cannot run the model, so there is nothing to compare with."""


class Comparison(NamedTuple):
    agrees: bool
    summary: str


def compare(
    path: Path, feeds: Mapping[str, Array], outputs: Sequence[Array], tolerance: float | None
) -> Comparison:
    """Compares each node's results, and then the model's outputs, with a CPU reference.

    To see every node's results, this runs the model again with all of them as outputs. That changes
    which nodes are fused, so `outputs`, the results of an ordinary run, are checked too.
    """
    has_runtime = importlib.util.find_spec("onnxruntime") is not None and not is_replaced()
    reference = "ONNX Runtime's CPU provider" if has_runtime else "onnx.reference"
    try:
        model = onnx.load(path, format="protobuf")
        final = [output.name for output in model.graph.output]
        places = _expose_every_result(model)
        names = [output.name for output in model.graph.output]
        expected = dict(zip(names, _run_on_cpu(model, dict(feeds), has_runtime)))
    except Exception as error:
        raise NoReferenceError(f"{reference} cannot run this model: {error}") from error
    exposed = dict(zip(names, InferenceSession(model).run(None, feeds)))
    results = [(place, name, exposed[name]) for name, place in places.items()]
    results += [
        (f"each node is right, but once fused, output {name!r}", name, x)
        for name, x in zip(final, outputs)
    ]
    for place, name, actual in results:
        if fault := difference(actual, expected[name], tolerance):
            return Comparison(False, f"{place} is the first to differ from {reference}: {fault}")
    return Comparison(True, f"The results of all {len(places)} nodes agree with {reference}.")


def _expose_every_result(model: onnx.ModelProto) -> dict[str, str]:
    """Makes every node's results outputs of the model.

    Returns a label for the node that computes each result, keyed by result name, in running order.
    """
    graph, places = model.graph, {}
    links = [(node.name, node.input, node.output) for node in graph.node]
    for node in (graph.node[index] for index in in_running_order(links)):
        for name in filter(None, node.output if node.op_type != "Constant" else ()):
            places[name] = f"{node.op_type} node {node.name or name!r}"
    declared = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in places if name not in declared)
    return places


def _run_on_cpu(model: onnx.ModelProto, feeds: dict[str, Array], has_runtime: bool) -> list[Array]:
    if has_runtime:
        runtime = importlib.import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        data = model.SerializeToString()
        session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    else:
        session = importlib.import_module("onnx.reference").ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return list(session.run(None, feeds))


def difference(actual: Any, expected: Any, tolerance: float | None = None) -> str:
    """Describes how two results differ, or returns "" if they agree. Integers must be equal."""
    if _kind(actual) != _kind(expected):
        return f"it is {_kind(actual)}, but should be {_kind(expected)}."
    if actual is None or isinstance(actual, list):
        faults = (difference(*pair, tolerance) for pair in zip(actual or (), expected or ()))
        return next(filter(None, faults), "")
    expected = np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return (
            f"it is {actual.dtype} {actual.shape}, but should be {expected.dtype} {expected.shape}."
        )
    if expected.dtype == FLOAT64 or is_float(expected.dtype):
        if tolerance is None:
            tolerance = _FLOAT16_TOLERANCE if is_half(expected.dtype) else TOLERANCE
        wide = expected.astype(np.float64)
        largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        wrong = ~np.isclose(
            actual.astype(np.float64), wide, rtol=0, atol=tolerance * largest, equal_nan=True
        )
    else:
        wrong = actual != expected
    if not wrong.any():
        return ""
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{wrong.sum():,} of {wrong.size:,} values differ. The first, at index {at}, is "
        f"{actual[at]} and should be {expected[at]}."
    )


def _kind(result: Any) -> str:
    if isinstance(result, list):
        return f"a sequence of {len(result)}"
    return "an optional with no element" if result is None else "a tensor"

"""Folds a batch norm into the weights of the convolution before it."""

from dataclasses import replace

import numpy as np

from gpuact._core.dtypes import FLOAT32
from gpuact._onnx.graph import Graph, Step
from gpuact._onnx.lookup import Lookup


def fold_batch_norms(graph: Graph) -> None:
    lookup = Lookup(graph)
    for index, step in enumerate(graph.steps):
        if step.op == "BatchNormalization":
            graph.steps[index] = _with_batch_norm(lookup, step) or step


def _with_batch_norm(lookup: Lookup, norm: Step) -> Step | None:
    conv = lookup.made_by(norm.inputs[0], "Conv")
    if conv is None or lookup.uses[norm.inputs[0]] > 1 or norm.attributes.get("training_mode"):
        return None
    arrays = [lookup.array(name) for name in (*norm.inputs[1:], *conv.inputs[1:]) if name]
    # Weights in float16 would be rounded again. There the norm fuses after the sums instead.
    known = [x for x in arrays if x is not None and x.dtype == FLOAT32]
    if len(known) < len(arrays) or any(norm.outputs[1:]):
        return None
    weight = known.pop(4)
    if weight.ndim < 3 or any(x.shape != weight.shape[:1] for x in known):
        return None
    with np.errstate(all="ignore"):
        scale, shift, mean, variance, *bias = (x.astype(np.float64) for x in known)
        factor = scale / np.sqrt(variance + norm.attributes["epsilon"])
        scaled = weight * factor.astype(FLOAT32).reshape(-1, *[1] * (weight.ndim - 1))
        offset = ((sum(bias) - mean) * factor + shift).astype(FLOAT32)
    if not np.isfinite(scaled).all():
        return None
    inputs = (conv.inputs[0], lookup.add_constant(scaled), lookup.add_constant(offset))
    return replace(conv, inputs=inputs, outputs=norm.outputs[:1])

"""Moves into a convolution the zero padding before it, and the batch norm after it."""

from dataclasses import replace

import numpy as np

from gpuact._core.dtypes import FLOAT32
from gpuact._onnx.graph import Graph, Step
from gpuact._onnx.lookup import Lookup


def absorb_into_convolutions(graph: Graph) -> None:
    lookup = Lookup(graph)
    for index, step in enumerate(graph.steps):
        rewrite = {"Conv": _with_padding, "BatchNormalization": _with_batch_norm}.get(step.op)
        if rewrite and (conv := rewrite(lookup, step)):
            graph.steps[index] = lookup.makers[conv.outputs[0]] = conv


def _with_padding(lookup: Lookup, conv: Step) -> Step | None:
    pad = lookup.made_by(conv.inputs[0], "Pad")
    if pad is None or pad.attributes["mode"] != "constant" or any(pad.inputs[3:]):
        return None
    filler = lookup.listed(pad, 2, "") if pad.opset >= 11 else [pad.attributes["value"]]
    margins, weight = lookup.listed(pad, 1, "pads"), lookup.constants.get(conv.inputs[1])
    if filler not in ([], [0]) or not margins or not weight or len(margins) != 2 * weight.ndim:
        return None
    before, after = margins[: weight.ndim], margins[weight.ndim :]
    added = before[2:] + after[2:]
    own = conv.attributes.get("pads", [0] * len(added))
    is_plain = all(isinstance(size, int) and size >= 0 for size in margins + own)
    if not is_plain or any(before[:2] + after[:2]) or len(own) != len(added):
        return None
    if conv.attributes["auto_pad"] != "NOTSET":
        return None
    attributes = conv.attributes | {"pads": [a + b for a, b in zip(own, added)]}
    return replace(conv, inputs=(pad.inputs[0], *conv.inputs[1:]), attributes=attributes)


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

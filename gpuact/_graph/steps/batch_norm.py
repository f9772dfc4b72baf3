"""Works out a batch norm's constants once, so that it fuses into the layer before it.

The norm's four vectors become one array with three rows (mean, factor and shift), which needs only
one binding. The factor is not folded into a convolution's weights, as many runtimes do: scaled
weights can overflow, or underflow to 0 and turn an infinity into NaN, where the model would not.
"""

import numpy as np

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._graph.steps.graph import Graph, Step
from gpuact._graph.steps.lookup import Lookup


def freeze_batch_norms(graph: Graph) -> None:
    lookup = Lookup(graph)
    for index, step in enumerate(graph.steps):
        if step.op == "BatchNormalization":
            graph.steps[index] = _frozen(lookup, step) or step


def _frozen(lookup: Lookup, norm: Step) -> Step | None:
    attributes = norm.attributes
    if attributes.get("training_mode") or not attributes.get("spatial", 1) or any(norm.outputs[1:]):
        return None
    arrays = [lookup.array(name) for name in norm.inputs[1:]]
    vectors = [x for x in arrays if x is not None and x.ndim == 1 and is_float(x.dtype)]
    if len(vectors) < len(arrays) or len({x.shape for x in vectors}) > 1:
        return None
    scale, shift, mean, variance = (x.astype(np.float64) for x in vectors)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attributes["epsilon"])
        rows = np.stack([mean, factor, shift]).astype(FLOAT32)
    inputs = (norm.inputs[0], lookup.add_constant(rows))
    op = "FrozenBatchNormalization"
    return Step(op, norm.name, inputs, norm.outputs[:1], sources=norm.sources)

"""Merges duplicate steps that compute sizes or indices, such as two Shape nodes of one tensor.

Exporters repeat such arithmetic at each use. Every step costs time on the host whenever the model
is planned for new shapes, and every NonZero makes each run wait for the device. Duplicate layers
are merged later, by `simplify`.
"""

import pickle
from collections.abc import Hashable
from dataclasses import replace

from gpuact._graph.steps.graph import Graph
from gpuact._ops.constant import Constant
from gpuact._ops.node import Scalar, Value

# These operators give sizes or indices, whatever their input. The arithmetic ones below are merged
# only if all their inputs are such results, or constants.
_SOURCES = frozenset({"NonZero", "Shape", "Size"})
_ARITHMETIC = frozenset(
    {"Add", "Cast", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Gather", "Mul", "Pad"}
    | {"Range", "Reshape", "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"}
)
# Constants of up to this many elements are compared by value, and larger ones by name.
_MAX_COMPARED = 16


def merge_repeats(graph: Graph) -> None:
    # Names that are read from outside these steps cannot be changed.
    pinned = {*graph.outputs}
    pinned.update(name for step in graph.steps for body in step.bodies for name in body.captured)
    # A key for each constant and each merged result. Equal keys mean equal values.
    keys = {name: _key_of(name, x) for name, x in graph.constants.items()}
    firsts: dict[Hashable, str] = {}
    renamed: dict[str, str] = {}
    kept = []
    for original in graph.steps:
        step = replace(original, inputs=tuple(renamed.get(name, name) for name in original.inputs))
        is_arithmetic = step.op in _ARITHMETIC and all(name in keys for name in step.reads)
        if is_arithmetic or step.op in _SOURCES:
            (output,) = step.outputs
            operands = tuple(keys.get(name, name) for name in step.inputs)
            key = (step.op, step.opset, pickle.dumps(step.attributes), operands)
            first = keys[output] = firsts.setdefault(key, output)
            if first != output and output not in pinned:
                renamed[output] = first
                continue
        kept.append(step)
    graph.steps = kept


def _key_of(name: str, x: Value) -> Hashable:
    op = x.node.op
    if isinstance(op, Scalar):
        return op, x.dtype, x.shape
    if isinstance(op, Constant) and not op.is_weight and x.node.size <= _MAX_COMPARED:
        return op.elements().tobytes(), x.dtype, x.view
    return name

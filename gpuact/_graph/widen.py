"""Keeps a model's float16 intermediates in float32, as ONNX Runtime does on the CPU.

Most models are tested with ONNX Runtime's CPU provider, and come to rely on the extra range. For
example, the squares in a layer norm overflow float16 as soon as one input is over 256.

Inputs and weights stay float16, also through ops that only move elements, such as a gather. A value
is rounded to float16 where the model returns it, or casts it to float16 and back. bfloat16 is
treated in the same way.
"""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, is_half
from gpuact._graph.order import nodes_behind
from gpuact._graph.provenance import attribute
from gpuact._graph.rewrite import with_inputs
from gpuact._ops.movement import Scatter, Take, Write
from gpuact._ops.node import Copy, Empty, Node, Value
from gpuact._ops.pad import Pad
from gpuact._ops.pointwise import ExplicitCast


def widen_intermediates(outputs: Sequence[Value]) -> list[Value]:
    order = nodes_behind(outputs)
    if not any(is_half(node.dtype) for node in order):
        return list(outputs)
    operands = _operands_of_arithmetic(order)
    # Each node has a version in its own dtype. A float16 node that is computed in float32 also has
    # a wide version, from before the rounding.
    narrow: dict[Node, Node] = {}
    wide: dict[Node, Node] = {}
    for node in order:
        stays_wide = node in operands and _can_be_wide(node)
        keeps_digits = stays_wide or _uses_every_digit(node)
        inputs = tuple(
            Value(wide[source] if keeps_digits and source in wide else narrow[source], view)
            for source, view in node.inputs
        )
        if stays_wide and (_is_arithmetic(node) or any(x.dtype == FLOAT32 for x in inputs)):
            if isinstance(node.op, Write | Pad):
                # These copy the bits of their inputs, so all must have one type.
                inputs = tuple(Value(_as_float32(x.node), x.view) for x in inputs)
            wide[node] = Node(node.op, inputs, node.shape, FLOAT32)
            narrow[node] = Node(Copy(), (wide[node].value,), node.shape, node.dtype)
        else:
            narrow[node] = with_inputs(node, inputs)
        attribute([narrow[node]], node.sources)
    return [Value(narrow[x.node], x.view) for x in outputs]


def _operands_of_arithmetic(order: Sequence[Node]) -> set[Node]:
    """The nodes whose elements end up in arithmetic, directly or through copies and gathers."""
    found: set[Node] = set()
    for node in reversed(order):
        if _uses_every_digit(node) or (node in found and _can_be_wide(node)):
            found.update(x.node for x in node.inputs)
    return found


def _is_arithmetic(node: Node) -> bool:
    return not isinstance(node.op, Copy | Take | Write | Pad)


def _uses_every_digit(node: Node) -> bool:
    """Whether the node should read its inputs before they are rounded to float16.

    Arithmetic should, and comparisons too. For example, ArgMax compares each element with the
    maximum, and a rounded element might not equal a maximum that is not rounded.
    """
    return not is_half(node.dtype) or _is_arithmetic(node)


def _can_be_wide(node: Node) -> bool:
    must_round = isinstance(node.op, ExplicitCast) and not node.op.is_optional
    # A scatter writes a few rows of a cache. Widening it would copy all the rest.
    must_round |= isinstance(node.op, Scatter)
    return is_half(node.dtype) and bool(node.inputs) and not must_round


def _as_float32(node: Node) -> Node:
    if isinstance(node.op, Empty):
        return Node(Empty(), (), node.shape, FLOAT32)
    return Node(Copy(), (node.value,), node.shape, FLOAT32) if is_half(node.dtype) else node
